"""A transcript's content, made fit to show on a page or a terminal."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from recorderd.audit.transcript.entries import Block
from recorderd_format import limits
from recorderd_format.text import counted, printable

# Colours, erasing and cursor moves; a link's target; a choice of character set
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;:?]{0,64}[A-HJKSTfhlmsu]|\x1b\]8;[^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|\x1b\(B")
# All that `printable` might spell out, less line breaks, tabs, fixed spaces, and the joiners of emoji and scripts
_DOUBTFUL = re.compile("[^\n\t -~\xa0\u202f\u3000\u200c\u200d]+")
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})")
_LINES_SHOWN = {"command": 12, "diff": 24, "markdown": 40}
_OTHER_LINES_SHOWN, _LAST_LINES = 8, 4
_NOT_WORTH_FOLDING = 3  # lines


class Folded(NamedTuple):
    start: str
    rest: str  # what is folded
    end: str = ""  # of a long output, since that is where a program says how it went

    @property
    def more(self) -> str:
        if self.rest.startswith("\n"):
            return counted(self.rest.count("\n"), "more line")
        return counted(len(self.rest), "more character")


class DiffLine(NamedTuple):
    style: str
    number: int | str  # in the new file, or for a removed line in the old
    text: str


def visible(text: str) -> str:
    return _DOUBTFUL.sub(lambda found: printable(found[0]), text)


def plain_text(block: Block) -> str:
    """Output loses its terminal codes. In a command or an edit they are content, and `visible` spells them out."""
    text = block.text.replace("\r\n", "\n")
    if block.form in ("output", "error", "markdown"):
        text = _TERMINAL_CODE.sub("", text).replace("\r", "\n")
    return text.rstrip("\n")


def folded(block: Block) -> Folded:
    text, most = plain_text(block), _LINES_SHOWN.get(block.form, _OTHER_LINES_SHOWN)
    lines = text[: limits.SHOWN_VALUE_CHARS].split("\n")
    if len(lines) <= most + _NOT_WORTH_FOLDING and len(text) <= limits.SHOWN_VALUE_CHARS:
        return Folded(text, "")
    ending = _LAST_LINES if block.form in ("output", "error") else 0
    start = "\n".join(lines[: min(most - ending, len(lines) - 1) or 1])
    rest = text[len(start) :]
    last = rest[-limits.SHOWN_VALUE_CHARS // 4 :].split("\n")[2:][-ending:] if ending else []
    end = "\n".join(last)
    return Folded(start, rest.removesuffix(f"\n{end}") if end else rest, end)


def diff_lines(text: str) -> Iterator[DiffLine]:
    old = new = 0
    for line in text.split("\n"):
        if line.startswith(("@@", "\\", "***")):
            old, new = map(int, found.groups()) if (found := _HUNK.match(line)) else (old, new)
            yield DiffLine("hunk", "", line)
            continue
        style = {"+": "added", "-": "removed"}.get(line[:1], "kept")
        yield DiffLine(style, (old if style == "removed" else new) or "", line)
        old, new = old + bool(old and style != "added"), new + bool(new and style != "removed")


def diff_counts(blocks: list[Block]) -> tuple[int, int]:
    """Lines added and removed."""
    texts = [f"\n{block.text}" for block in blocks if block.form == "diff"]
    return sum(text.count("\n+") for text in texts), sum(text.count("\n-") for text in texts)
