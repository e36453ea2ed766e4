"""Files of JSON lines, as a recorder left them or an editor saved them."""

import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator

from recorderd.audit.verify.storage import FOLDERS, Storage
from recorderd_format import limits
from recorderd_format.canonical import parse
from recorderd_format.errors import BadData, Prefixed
from recorderd_format.lines import Line
from recorderd_format.native import Scanner

BLOCK_BYTES = 256 * limits.KIB


class LineBlocks:
    """A file's lines, a block at a time, without blank ones. A last line that is still being written is left out."""

    def __init__(self, read: Callable[[int], bytes], size: int | None = None, block_bytes: int = BLOCK_BYTES) -> None:
        self._read = read
        self._size = size  # what is appended later is not read
        self._block_bytes = block_bytes
        self.bytes_read = 0
        self.unfinished = 0  # bytes of that last line

    def __iter__(self) -> Iterator[list[bytes]]:
        rest, since_line = b"", 0
        while data := self._next_block():
            *whole, rest = (rest + data).split(b"\n")
            if lines := [line for raw in whole if (line := _trimmed(raw))]:
                yield lines
            since_line = len(rest) if lines else since_line + len(data)
            if since_line > limits.LINE_BYTES:  # enough to refuse the file, which may go on so for gigabytes
                yield [rest.ljust(since_line)]
                return
        if rest := _trimmed(rest):
            if _starts_with_a_value(rest):
                yield [rest]
            else:
                self.unfinished = len(rest)

    def _next_block(self) -> bytes:
        left = self._block_bytes if self._size is None else self._size - self.bytes_read
        data = self._read(min(self._block_bytes, left))
        self.bytes_read += len(data)
        return data


def _trimmed(raw: bytes) -> bytes:
    return raw if len(raw) > limits.LINE_BYTES else raw.removeprefix(BOM_UTF8).strip(b" \t\r")


def _starts_with_a_value(tail: bytes) -> bool:
    """An editor may drop the last line feed. Part of a line is never a whole JSON value."""
    try:
        Scanner().value_at(tail.decode(errors="replace"), 0)
    except BadData:
        return False
    except RecursionError:
        pass
    return True


def parse_line(raw: bytes) -> Line:
    if len(raw) > limits.LINE_BYTES:
        raise BadData(f"longer than {limits.LINE_BYTES:,} bytes")
    line = parse(raw)
    if not isinstance(line, dict):
        raise BadData("not a JSON object")
    if raw.count(b"{") + raw.count(b"[") > limits.LINE_NESTING and _depth(line) > limits.LINE_NESTING:
        raise BadData(f"nested more than {limits.LINE_NESTING} deep")
    return line


def _depth(line: Line) -> int:
    level: list[object] = [line]
    depth = 0
    while nested := [value for value in level if isinstance(value, dict | list)]:
        level = [item for value in nested for item in (value.values() if isinstance(value, dict) else value)]
        depth += 1
    return depth


def first_line(path: str | os.PathLike[str], storage: Storage = FOLDERS) -> Line:
    """Not checked, and empty if there is none to read."""
    try:
        with storage.open(os.fspath(path)) as file:
            return parse_line(next(iter(LineBlocks(file.read, block_bytes=8 * limits.KIB)), [b""])[0])
    except (BadData, OSError):
        return {}


def read_lines(path: str | os.PathLike[str], storage: Storage = FOLDERS) -> Iterator[Line]:
    """A record's whole lines, parsed and not checked. Raises `BadData` at one that is no JSON object."""
    with storage.open(os.fspath(path)) as file:
        for number, raw in enumerate(raw for block in LineBlocks(file.read) for raw in block):
            with Prefixed(f"{os.fspath(path)}, line {number}: "):
                yield parse_line(raw)
