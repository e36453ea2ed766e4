"""The shapes of common credentials. Each has words that must occur in it, so most text never needs `re`."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    import re

    Words = tuple[str, ...]


def _token(opening: str, rest: str) -> str:
    """At the start of a word, or after an escaped line break, which also keeps the search linear.

    The test follows the opening, because `re` skips ahead quickly only to the literal that a pattern starts with.
    """
    return rf"{opening}(?:(?<![\w-]{opening})|(?<=\\[nrt]{opening})){rest}"


_VALUE = r"\\?[\"']?(?P<secret>[^\s\"'\\$<(\[{;,]{8,256}+)(?![(\[])"

# Where a pattern has the group `secret`, that part alone is removed.
_SHAPES: dict[Words, str] = {
    ("sk-",): _token("sk-", r"[\w-]{20,}"),
    ("k_live_", "k_test_"): _token("[sr]k_(?:live|test)_", r"\w{16,}"),
    ("AKIA", "ASIA"): _token("A[KS]IA", r"[A-Z0-9]{16}\b"),
    ("ghp_", "gho_", "ghs_", "ghu_", "ghr_"): _token("gh[posur]_", r"\w{30,}"),
    ("github_pat_",): _token("github_pat_", r"\w{30,}"),
    **{(word,): _token(word, r"[\w-]{20,}") for word in ("glpat-", "pypi-Ag")},
    ("xox",): _token("xox", r"[abeprs]-[\w-]{10,}"),
    ("AIza",): _token("AIza", r"[\w-]{35,}"),
    **{(word,): _token(word, "[A-Za-z0-9]{30,}") for word in ("npm_", "hf_")},
    ("eyJ",): _token("eyJ", r"[\w-]{8,}\.[\w-]{8,}\.[\w-]*"),
    ("PRIVATE KEY",): r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?s:.*?)(?:-----END [A-Z ]{0,40}-----|\Z)",
    ("earer ",): r"earer (?<=\b[Bb]earer )(?P<secret>[\w.~+/=-]{20,})",
    ("ation: Basic ",): r"uthorization: Basic (?P<secret>[A-Za-z0-9+/=]{8,})",
    ("://",): r"://[^\s/:@]{0,256}:(?P<secret>[^\s/@$<{][^\s/]{0,256})@",
    ("secret_access_key",): r"secret_access_key ?[=:] ?(?P<secret>[A-Za-z0-9+/]{40})",
    ("_KEY=",): "_KEY=(?:(?<=API_KEY=)|(?<=(?:ACCESS|SECRET)_KEY=)|(?<=PRIVATE_KEY=))" + _VALUE,
    **{(word,): word + _VALUE for word in ("TOKEN=", "SECRET=", "PASSWORD=")},
}
EVERY_SHAPE = list(_SHAPES)
_NAMED_BY = {word.encode(): words for words in _SHAPES for word in words}


def shapes_in(text: bytes) -> list[Words]:
    """The shapes whose words occur in a payload's JSON."""
    found = [_NAMED_BY[word] for word in filter(text.__contains__, _NAMED_BY) if word != b"://" or b"@" in text]
    return list(dict.fromkeys(found))


def patterns_for(text: str, shapes: list[Words]) -> list[re.Pattern[str]]:
    """The patterns of those of `shapes` that could match in `text`."""
    patterns = [_SHAPES[words] for words in shapes if any(map(text.__contains__, words))]
    if not patterns:
        return []
    import re

    return [re.compile(pattern, re.ASCII) for pattern in patterns]
