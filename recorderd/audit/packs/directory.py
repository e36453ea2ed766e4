"""Reads a pack's central directory, and refuses a pack that two programs could read in two ways."""

import errno
import io
import stat
import struct
import zipfile
from collections.abc import Callable
from typing import Any, NamedTuple

from recorderd.audit.packs.layout import unpacks_too_far
from recorderd_format import limits

ReadRange = Callable[[int, int], bytes]  # from an offset, this many bytes; fewer only at the end

ENCRYPTED = 0x2041  # the flags of either kind of encryption, and of masked headers
UTF8_NAME = 0x800
_TAIL_BYTES = 32 * limits.KIB
_END_RECORD = struct.Struct("<4s16xH")


class DamagedPack(OSError):
    """As a file that the disk cannot read: it says nothing about the records in it."""

    def __init__(self, why: str, pack: str = "") -> None:
        super().__init__(errno.EIO, why)
        self.pack = pack

    def __str__(self) -> str:
        return f"{self.pack} is refused: {self.strerror}"

    def __reduce__(self) -> tuple[Any, ...]:
        return DamagedPack, (self.strerror, self.pack)


class Member(NamedTuple):
    start: int  # of its local header
    end: int  # where the next one starts
    packed_size: int
    size: int
    crc: int
    method: int


def member_name(written: str) -> str:
    """Some Windows tools part folders with a backslash, and some others start with `./`."""
    return written.replace("\\", "/").removeprefix("./")


def read_directory(pack: str, read: ReadRange, size: int) -> dict[str, Member]:
    """The members in the order that they lie in. A folder's name ends with a slash."""
    # Here, since `zipfile` would take a file that cannot be read for no ZIP file. It also saves a store three requests.
    tail = read(tail_start := max(0, size - _TAIL_BYTES), size - tail_start)

    def with_tail(start: int, count: int) -> bytes:
        return tail[start - tail_start :][:count] if start >= tail_start else read(start, count)

    try:
        return _members(with_tail, size)
    except DamagedPack as error:
        raise DamagedPack(str(error.strerror), pack) from None
    except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error) as error:
        raise DamagedPack(f"it is no ZIP file, or is cut short or damaged ({error})", pack) from None


def _members(read: ReadRange, size: int) -> dict[str, Member]:
    with zipfile.ZipFile(_RangeFile(read, size)) as opened:
        infos = sorted(opened.infolist(), key=lambda info: info.header_offset)
        starts, comment = [*(info.header_offset for info in infos), opened.start_dir], len(opened.comment)
    if _END_RECORD.unpack(read(size - comment - _END_RECORD.size, _END_RECORD.size)) != (b"PK\5\6", comment):
        raise DamagedPack("there are stray bytes after its end")
    if starts[0]:
        raise DamagedPack("there are stray bytes before its first member, or its start is cut off")
    if unpacks_too_far(sum(info.file_size for info in infos), size):
        raise DamagedPack(f"it would unpack to more than {limits.PACK_RATIO} times its size")
    members: dict[str, Member] = {}
    for info, end in zip(infos, starts[1:], strict=True):
        name = member_name(info.orig_filename)
        if why := "is there twice" if name in members else _fault(name, info, end):
            raise DamagedPack(f"its member {name[:200]!r} {why}")
        members[name] = Member(
            info.header_offset, end, info.compress_size, info.file_size, info.CRC, info.compress_type
        )
    return members


def _fault(name: str, info: zipfile.ZipInfo, end: int) -> str | None:
    parts = name.removesuffix("/").split("/")
    if name and (not {"", ".", ".."}.isdisjoint(parts) or "\0" in name or name[1:3] == ":/"):
        return "has a name that leads out of the pack, or is malformed"
    if len(name) > limits.PACK_NAME_CHARS:
        return f"has a name of more than {limits.PACK_NAME_CHARS:,} characters"
    if len(parts) > limits.PACK_NAME_PARTS:
        return f"has a name of more than {limits.PACK_NAME_PARTS} parts"
    if info.flag_bits & ENCRYPTED:
        return "is encrypted"
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return f"is compressed by method {info.compress_type}, and only Deflate is read"
    if stat.S_ISLNK(info.external_attr >> 16):
        return "is a link"
    if info.header_offset + 30 + len(name) + info.compress_size > end:
        return "overlaps the next"
    if info.file_size and (not name or name.endswith("/")):
        return "is a folder with content"
    return None


class _RangeFile(io.BytesIO):
    """As much of a file as `zipfile` needs to read a directory."""

    def __init__(self, read: ReadRange, size: int) -> None:
        self._read, self._size, self._at = read, size, 0

    def seek(self, offset: int, whence: int = 0, /) -> int:
        if (at := offset + (0, self._at, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, "before the start")
        self._at = at
        return at

    def tell(self) -> int:
        return self._at

    def read(self, count: int | None = -1, /) -> bytes:
        left = max(0, self._size - self._at)
        count = left if count is None or count < 0 else min(count, left)
        if count > limits.PACK_DIRECTORY_BYTES:
            raise DamagedPack(f"its list of members is longer than {limits.PACK_DIRECTORY_BYTES:,} bytes")
        data = self._read(self._at, count) if count else b""
        if data.count(b"PK\1\2") > limits.PACK_MEMBERS:  # before `zipfile` spends time on each
            raise DamagedPack(f"it has more than {limits.PACK_MEMBERS:,} members")
        self._at += len(data)
        return data
