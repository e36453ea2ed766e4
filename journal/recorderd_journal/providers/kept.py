"""How a wrapped client tells the gateway of its `recorderd run` that a call is in their trace folder already."""

import os
from contextlib import suppress

from recorderd_journal.folder import StrPath
from recorderd_journal.reader import loads

ENCLOSING_GATEWAY = "HIVE_ENCLOSING_GATEWAY"
HEADER = "x-recorderd-journaled"  # the gateway does not pass it on


def folder_id(trace_dir: StrPath) -> str:
    """Empty if there is no such folder."""
    with suppress(OSError):
        found = os.stat(trace_dir)
        return f"{found.st_dev}-{found.st_ino}"
    return ""


def headers_for(url: str, trace_dir: StrPath) -> dict[str, str]:
    """None for any other server."""
    return {HEADER: folder_id(trace_dir)} if (token := enclosing_token()) and f"/{token}/" in url else {}


def enclosing_token() -> str:
    """Empty outside a run with a gateway."""
    with suppress(ValueError, LookupError, TypeError):
        return str(loads(os.environb[ENCLOSING_GATEWAY.encode()])["token"])
    return ""
