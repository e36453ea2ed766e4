"""Reads payloads from a runtime that may send too much, or never close the pipe."""

from __future__ import annotations

import os
import select
import time

from recorderd_format import limits
from recorderd_hook import payload

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Payload = tuple[dict[str, Any] | None, bool]

_BLOCK = 1 << 20
_PATIENCE = 0.7 * limits.HOOK_DEADLINE_SECONDS
_SLOWEST = 10e6  # bytes a second: a large payload earns more time, a trickle does not
_PAUSE = 0.02  # after this long without data, see whether the payload is whole already


def one(started: float) -> Payload:
    data, tried = bytearray(), 0
    while len(data) <= limits.PAYLOAD_BYTES:
        late = time.monotonic() > started + _PATIENCE + len(data) / _SLOWEST
        if select.select([0], [], [], 0 if late else _PAUSE)[0]:
            if not (block := os.read(0, _BLOCK)):
                break
            data += block
        elif late:
            break
        elif len(data) > 2 * tried and data[-8:].rstrip().endswith(b"}"):
            tried = len(data)
            fields, partial = payload.read(bytes(data))
            if fields is not None and not partial:
                return fields, False
    return payload.read(bytes(data))


def each_line() -> Iterator[Payload]:
    with open(0, "rb", closefd=False) as lines:
        while line := lines.readline(limits.PAYLOAD_BYTES):
            rest = line
            while rest and not rest.endswith(b"\n"):  # past the limit: the start is read, the rest skipped
                rest = lines.readline(_BLOCK)
            if line.lstrip(b"\xef\xbb\xbf \t\r\n"):
                yield payload.read(line)
