"""Reads payloads from stdin. A runtime may send too much, send broken JSON, or never close the pipe."""

from __future__ import annotations

import os
import select
import time

from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_format.native import Scanner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Payload = tuple[dict[str, Any] | None, bool]

_BLOCK = 1 << 16
_TIMEOUT = 0.7 * limits.HOOK_DEADLINE_SECONDS
_MIN_RATE = 10e6  # bytes a second: a large payload earns more time, a trickle does not
_PAUSE = 0.02  # after this long without data, see whether the payload is whole already
_scanner = Scanner()


def parse(data: bytes | bytearray) -> Payload:
    """The payload, and whether some of it is missing. None if it is no JSON object."""
    return _parse_text(data.decode(errors="replace"))


def _parse_text(text: str) -> Payload:
    text = text.lstrip("\ufeff \t\r\n")
    if not text.startswith("{"):
        return None, False
    try:
        return _scanner.parse(text), False
    except (BadData, RecursionError):
        from recorderd_hook.lenient_json import parse_fields

        return parse_fields(text)


def read_one(started: float) -> Payload:
    # Each new page of memory costs a fault. Once glibc has freed a block this large, it uses smaller ones again.
    bytes(16 * limits.MIB)
    data, tried = bytearray(), 0
    while len(data) <= limits.PAYLOAD_BYTES:
        late = time.monotonic() > started + _TIMEOUT + len(data) / _MIN_RATE
        if select.select([0], [], [], 0 if late else _PAUSE)[0]:
            if not (block := os.read(0, _BLOCK)):
                break
            data += block
        elif late:
            break
        elif len(data) > 2 * tried and data[-8:].rstrip().endswith(b"}"):
            tried = len(data)
            fields, partial = parse(data)
            if fields is not None and not partial:
                return fields, False
    text = data.decode(errors="replace")
    del data
    return _parse_text(text)


def read_lines() -> Iterator[tuple[Payload, bool]]:
    """Each payload, and whether the next has been read already. Of a line past the limit, the start is kept."""
    start, block = bytearray(), b"\n"
    while block:
        block = os.read(0, _BLOCK)
        first, *others = (block or b"\n").split(b"\n")
        start += first[: limits.PAYLOAD_BYTES - len(start)]
        if others:
            whole: list[bytes | bytearray] = [start, *others[:-1]]
            lines, start = [line for line in whole if line.lstrip(b"\xef\xbb\xbf \t\r")], bytearray(others[-1])
            for number, line in enumerate(lines, 1):
                yield parse(line), number < len(lines)
