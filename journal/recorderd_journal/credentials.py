"""The shapes of common credentials. Each has words that must occur in it, so most text never needs `re`."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    import re

# At the start of a word, or after an escaped line break. This also keeps the search linear.
_START = r"(?:(?<![\w-])|(?<=\\[nrt]))"
_SETTING = "(?:(?:API|ACCESS|SECRET|PRIVATE)_KEY|TOKEN|SECRET|PASSWORD)"

# Where a pattern has the group `secret`, that part alone is removed.
_SHAPES = {
    ("sk-",): _START + r"sk-[\w-]{20,}",
    ("k_live_", "k_test_"): _START + r"[sr]k_(?:live|test)_\w{16,}",
    ("AKIA", "ASIA"): _START + r"A[KS]IA[A-Z0-9]{16}\b",
    ("ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_"): _START + r"(?:gh[posur]|github_pat)_\w{30,}",
    ("glpat-", "pypi-Ag"): _START + r"(?:glpat-|pypi-Ag)[\w-]{20,}",
    ("xox",): _START + r"xox[abeprs]-[\w-]{10,}",
    ("AIza",): _START + r"AIza[\w-]{35,}",
    ("npm_", "hf_"): _START + r"(?:npm|hf)_[A-Za-z0-9]{30,}",
    ("eyJ",): _START + r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
    ("PRIVATE KEY",): r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?s:.*?)(?:-----END [A-Z ]{0,40}-----|\Z)",
    ("earer ",): r"\b[Bb]earer (?P<secret>[\w.~+/=-]{20,})",
    ("ation: Basic ",): r"[Aa]uthorization: Basic (?P<secret>[A-Za-z0-9+/=]{8,})",
    ("@",): r"://[^\s/:@]{0,256}:(?P<secret>[^\s/@$<{][^\s/]{0,256})@",
    ("secret_access_key",): r"secret_access_key ?[=:] ?(?P<secret>[A-Za-z0-9+/]{40})",
    ("KEY=", "TOKEN=", "SECRET=", "PASSWORD="): _SETTING + r"=\\?[\"']?(?P<secret>[^\s\"'\\$<(\[{;,]{8,256}+)(?![(\[])",
}
_WORDS = [word.encode() for words in _SHAPES for word in words if word != "@"]


def may_hold_credential(text: bytes) -> bool:
    return any(map(text.__contains__, _WORDS)) or (b"@" in text and b"://" in text)


def shapes_for(text: str) -> list[re.Pattern[str]]:
    """The patterns that could match in `text`."""
    patterns = [pattern for words, pattern in _SHAPES.items() if any(map(text.__contains__, words))]
    if not patterns:
        return []
    import re

    return [re.compile(pattern, re.ASCII) for pattern in patterns]
