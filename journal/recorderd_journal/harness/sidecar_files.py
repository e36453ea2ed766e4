"""What spilled results and notes share: text beside the journal, bound to it by size and digest."""

import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from recorderd_format.errors import BadData

# Writes an event: its type, its content, and its metadata.
Emit = Callable[[str, dict[str, Any], dict[str, Any]], object]
Redact = Callable[[str], str]


def to_bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def size_and_digest(data: bytes) -> dict[str, Any]:
    return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def read_verified(path: Path, manifest: Mapping[str, Any]) -> bytes:
    """A stored file, if it is what the journal says."""
    if not path.is_symlink() and path.is_file() and os.path.getsize(path) == manifest.get("bytes"):
        if size_and_digest(data := path.read_bytes())["sha256"] == manifest.get("sha256"):
            return data
    raise BadData(f"{path.stem} is missing, or has changed since it was stored")
