"""What a pack is: a ZIP file of records, their companions and public keys, under the names that they have in a folder.

An archive keeps it as `DEST/KEY_ID/TIME-DIGEST.zip`. A member is named like a file in a folder: `PACK.zip/NAME.jsonl`.
"""

import json
import re
import shutil
import time
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

from recorderd_format import limits
from recorderd_format.errors import BadData

SUFFIX = ".zip"
MANIFEST = "manifest.json"  # for people and other programs; the checker believes none of it
VERSION = "recorderd.pack/1"

_ARCHIVED = re.compile(r"(?:^|/)([0-9a-f]{16})/\d{8}T\d{6}Z-[0-9a-f]{16}\.zip(?:/|$)")


def is_pack_name(name: str) -> bool:
    return name[-len(SUFFIX) :].lower() == SUFFIX


def pack_name(key_id: str, at_ms: int, digest: str) -> str:
    """Within an archive. `key_id` is the recorder's, and `digest` the pack's in hex, so that no two writers clash."""
    return f"{key_id}/{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(at_ms // 1000))}-{digest[:16]}{SUFFIX}"


def archived_by(name: str) -> str | None:
    """The key id in the name of an archive's pack, or of its member. Anyone can choose a name, so it is a hint."""
    return found[1] if (found := _ARCHIVED.search(name)) else None


def write_pack(
    file: IO[bytes], members: Iterable[tuple[str, Path | bytes]], manifest: Mapping[str, Any] | None = None
) -> None:
    """Into a file that can seek. The same members give the same bytes.

    Give each record's companions right after it, so that one range holds them all.
    """
    with zipfile.ZipFile(file, "w") as pack:
        for name, source in members:
            _add(pack, name, source)
        if manifest is not None:
            _add(pack, MANIFEST, json.dumps({"v": VERSION, **manifest}, separators=(",", ":")).encode() + b"\n")


def _add(pack: zipfile.ZipFile, name: str, source: Path | bytes) -> None:
    if len(pack.filelist) >= limits.PACK_MEMBERS:
        raise BadData(f"one ZIP file holds at most {limits.PACK_MEMBERS:,} files")
    info = zipfile.ZipInfo(name)
    info.compress_type, info.external_attr = zipfile.ZIP_DEFLATED, 0o100644 << 16
    if isinstance(source, bytes):
        pack.writestr(info, source)
        return
    info.file_size = source.stat().st_size  # decides on ZIP64
    with source.open("rb") as original, pack.open(info, "w") as member:
        shutil.copyfileobj(original, member)
