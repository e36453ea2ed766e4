"""A text prepared for searching. Every view of it keeps each character's place, so a span found in one holds in all."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from recorderd_journal.redaction.finder import Finder

    Span = tuple[int, int]

LOWER, UPPER, DIGITS = "abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789"
LETTERS = LOWER + UPPER
ALPHANUMERIC = LETTERS + DIGITS
WORD = ALPHANUMERIC + "_-"
BASE64 = ALPHANUMERIC + "+/="
QUOTES = "\"'`"

# A payload's strings are searched as one text. Python counts these three as white space and as line breaks.
NAME_END, STRING_END, ESCAPED_BREAK = "\x1d", "\x1e", "\v"
REACH = 256  # no rule reads further from a hit until it has found a secret, which keeps the time linear

_ESCAPES = {"n": ESCAPED_BREAK * 2, "r": ESCAPED_BREAK * 2, "t": " \t"}
_CODES = {"u003d": "=", "u0026": "&", "u003c": "<", "u003e": ">", "u0027": "'", "u0022": '"'}  # as Go and Gson write
_COLOURS = ("u001b", "u001B", "x1b", "033", "e")


def table(characters: str, into: str) -> bytes:
    """For `bytes.translate`. Every other byte becomes a space."""
    made = bytearray(b" " * 256)
    for character, new in zip(characters.encode(), into.encode(), strict=True):
        made[character] = new
    return bytes(made)


_WORDS = table(WORD, "a" * len(WORD))
_RUNS = table(WORD + "+/.~", "a" * (len(WORD) + 4))
_NAMES = table(WORD, WORD)


class Text:
    """`plain` has colours blanked and escaped line breaks undone.

    `words` has an `a` for each character of a name and a space for any other. `runs` does the same for tokens.
    """

    def __init__(self, text: str, finder: Finder) -> None:
        self.plain = text = _replaced(_replaced(text, "\x1b", _uncoloured), "\\", _unescaped)
        self.ascii = text.encode("ascii", "replace")
        self.words = self.ascii.translate(_WORDS)
        self.runs = self.ascii.translate(_RUNS)
        self.hits = finder.find(self.ascii)

    def places_of(self, parts: tuple[bytes, ...]) -> list[int]:
        """In order. Each part must be one of the finder's."""
        return sorted([at for part in self.hits.keys() & parts for at in self.hits[part]])

    def words_with(self, parts: tuple[bytes, ...]) -> Iterator[Span]:
        """Each word that holds one of `parts`, once and in order."""
        end = 0
        for at in self.places_of(parts):
            if at >= end:
                start, end = word_at(self.words, at)
                yield start, end

    def before(self, at: int, reach: int = REACH) -> str:
        """The line up to `at`."""
        return (self.plain[max(0, at - reach) : at] + ".").splitlines()[-1][:-1]

    def after(self, at: int, reach: int = REACH) -> str:
        """The line from `at`."""
        return ("." + self.plain[at : at + reach]).splitlines()[0][1:]

    def skip(self, at: int, characters: str, reach: int = 64) -> int:
        window = self.plain[at : at + reach]
        return at + len(window) - len(window.lstrip(characters))

    def run_end(self, at: int, characters: str) -> int:
        while (further := self.skip(at, characters, REACH)) > at:
            at = further
        return at


def word_at(view: bytes, at: int) -> Span:
    end = view.find(b" ", at)
    return view.rfind(b" ", 0, at) + 1, len(view) if end < 0 else end


def names_in(text: str) -> list[str]:
    return text.encode("ascii", "replace").translate(_NAMES).decode().split()


def leading(text: str, characters: str) -> str:
    return text[: len(text) - len(text.lstrip(characters))]


def trailing(text: str, characters: str) -> str:
    return text[len(text.rstrip(characters)) :]


def holds_any(text: str, parts: tuple[str, ...] | str) -> bool:
    return any(map(text.__contains__, parts))


def _replaced(text: str, mark: str, change: Callable[[str], str]) -> str:
    """`change` is given what follows each mark, and answers for the mark too."""
    if mark not in text:
        return text
    pieces = text.split(mark)
    for index in range(1, len(pieces)):
        pieces[index] = change(pieces[index])
    return "".join(pieces)


def _uncoloured(piece: str) -> str:
    """A terminal's control sequence becomes spaces."""
    length = min(len(piece), len(leading(piece[1:40], DIGITS + ";")) + 2) if piece[:1] == "[" else 0
    return " " * (length + 1) + piece[length:]


def _unescaped(piece: str) -> str:
    if piece[:1] in _ESCAPES:
        return _ESCAPES[piece[0]] + piece[1:]
    if piece[:5] in _CODES:
        return _CODES[piece[:5]].ljust(6) + piece[5:]
    if "[" in piece[1:6] and (code := piece[: piece.index("[")]) in _COLOURS:
        return " " * len(code) + _uncoloured(piece[len(code) :])
    return "\\" + piece
