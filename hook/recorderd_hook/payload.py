"""Read what a runtime wrote to the hook's stdin, however awkward."""

from __future__ import annotations

from recorderd_format.errors import BadData
from recorderd_format.native import Scanner

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_scanner = Scanner()

# Page faults are much of a large payload's time. Once glibc has seen a block of under 32 MiB freed, it reuses smaller
# ones and stops mapping each afresh. This block's pages are never touched, and it must come before stdin is read.
bytes(30 << 20)


def read(data: bytes) -> tuple[dict[str, Any] | None, bool]:
    """The payload, and whether some of it is missing. None if it is no JSON object."""
    text = data.decode(errors="replace").lstrip("\ufeff \t\r\n")
    if not text.startswith("{"):
        return None, False
    try:
        return _scanner.parse(text), False
    except (BadData, RecursionError):
        from recorderd_hook.salvage import salvage

        return salvage(text)
