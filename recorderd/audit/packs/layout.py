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
    listed, start = list(members), file.tell()
    if manifest is not None:
        listed.append((MANIFEST, json.dumps({"v": VERSION, **manifest}, separators=(",", ":")).encode() + b"\n"))
    if len(listed) > limits.PACK_MEMBERS:
        raise BadData(f"one ZIP file holds at most {limits.PACK_MEMBERS:,} files, and these are {len(listed):,}")
    infos = _write(file, listed, set())
    if unpacks_too_far(sum(info.file_size for info in infos), file.tell() - start):  # an agent can repeat itself so
        file.seek(start)
        file.truncate()
        _write(
            file, listed, {info.filename for info in infos if info.file_size > limits.PACK_RATIO * info.compress_size}
        )


def unpacks_too_far(unpacked_bytes: int, pack_bytes: int) -> bool:
    return unpacked_bytes > max(limits.PACK_SMALL_BYTES, limits.PACK_RATIO * pack_bytes)


def _write(file: IO[bytes], members: list[tuple[str, Path | bytes]], stored: set[str]) -> list[zipfile.ZipInfo]:
    with zipfile.ZipFile(file, "w") as pack:
        for name, source in members:
            info = zipfile.ZipInfo(name)
            info.compress_type = zipfile.ZIP_STORED if name in stored else zipfile.ZIP_DEFLATED
            info.external_attr = 0o100644 << 16
            if isinstance(source, bytes):
                pack.writestr(info, source)
                continue
            info.file_size = source.stat().st_size  # decides on ZIP64
            with source.open("rb") as original, pack.open(info, "w") as member:
                shutil.copyfileobj(original, member)
        return pack.infolist()
