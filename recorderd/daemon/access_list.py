"""Lets one more user or group into a folder of the daemon's. Only root could give the folder away."""

import os
import struct
from pathlib import Path

_OWNER, _USER, _OWN_GROUP, _GROUP, _MASK, _OTHERS = 0x01, 0x02, 0x04, 0x08, 0x10, 0x20
_NOBODY = 2**32 - 1


def grant(folder: Path, number: int, *, group: bool = False) -> None:
    """In the kernel's form: a version, then the entries in the order of their tags."""
    entries = [(_OWNER, 7, _NOBODY), (_OWN_GROUP, 0, _NOBODY), (_MASK, 7, _NOBODY), (_OTHERS, 0, _NOBODY)]
    entries.append((_GROUP if group else _USER, 7, number))
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in sorted(entries))
    os.setxattr(folder, "system.posix_acl_access", acl)
