"""Reads one member of a pack as a stream, and holds it to what the central directory says of it."""

import io
import struct
import zlib
from typing import NoReturn

from recorderd.audit.packs.directory import ENCRYPTED, UTF8_NAME, DamagedPack, Member, ReadRange, member_name
from recorderd_format import limits

_HEADER = struct.Struct("<4s2xHH4xLLLHH")
_HAS_DESCRIPTOR = 0x8  # the checksum and the sizes follow the data
_IN_ZIP64_FIELD = 0xFFFFFFFF
_FIRST_BYTES = 160 * limits.KIB  # enough for the longest header
_STEP_BYTES = limits.MIB


class MemberFile(io.BytesIO):
    """No byte of the last step, which for most members is the only one, is given out before the checksum is right."""

    def __init__(self, pack: str, name: str, member: Member, read: ReadRange) -> None:
        self._pack, self._name, self._member, self._read = pack, name, member, read
        first = read(member.start, min(member.end - member.start, _FIRST_BYTES))
        start = self._check_header(first)
        self._input = first[start : start + member.packed_size]
        self._next, self._end = member.start + start + len(self._input), member.start + start + member.packed_size
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS) if member.method else None
        self._left, self._crc, self._done = member.size, 0, False
        self._step()

    def read(self, count: int | None = -1, /) -> bytes:
        data = super().read(count)
        while not self._done and (count is None or count < 0 or len(data) < count):
            self._step()
            data += super().read(-1 if count is None or count < 0 else count - len(data))
        return data

    def _check_header(self, first: bytes) -> int:
        """Returns the header's length."""
        member = self._member
        if len(first) < _HEADER.size:
            self._refuse("is cut short")
        mark, flags, method, crc, packed_size, size, name_bytes, extra_bytes = _HEADER.unpack_from(first)
        written = first[_HEADER.size : _HEADER.size + name_bytes]
        name = member_name(written.decode("utf-8" if flags & UTF8_NAME or written.isascii() else "cp437", "replace"))
        unstated = (_IN_ZIP64_FIELD, 0) if flags & _HAS_DESCRIPTOR else (_IN_ZIP64_FIELD,)
        if (
            (mark, name, method, flags & ENCRYPTED) != (b"PK\3\4", self._name, member.method, 0)
            or (crc != member.crc and not flags & _HAS_DESCRIPTOR)
            or (packed_size != member.packed_size and packed_size not in unstated)
            or (size != member.size and size not in unstated)
        ):
            self._refuse("has a local header that disagrees with the central directory")
        length: int = _HEADER.size + name_bytes + extra_bytes
        if (rest := member.end - member.start - length - member.packed_size) < 0:
            self._refuse("overlaps the next")
        if rest not in ((12, 16, 20, 24) if flags & _HAS_DESCRIPTOR else (0,)):  # too short to hide a header in
            self._refuse("is followed by stray bytes")
        return length

    def _step(self) -> None:
        data = self._piece()
        while not self._left and not self._done:  # a reader that knows the size would never ask for the end
            self._piece()
        super().__init__(data)

    def _piece(self) -> bytes:
        if not self._input and self._next < self._end:
            self._input = self._read(self._next, min(self._end - self._next, _STEP_BYTES))
            self._next = self._next + len(self._input) if self._input else self._end
        data = self._unpack()
        self._left -= len(data)
        self._crc = zlib.crc32(data, self._crc)
        used_up = not self._input and self._next == self._end
        if self._left < 0:
            self._refuse("is longer than the directory says")
        if self._inflater and self._inflater.eof and (self._inflater.unused_data or not used_up):
            self._refuse("is followed by stray bytes")
        if self._inflater.eof if self._inflater else used_up:
            self._done = True
            if self._left or self._crc != self._member.crc:
                self._refuse("is damaged: its checksum or size is wrong")
        elif used_up and not data:
            self._refuse("is cut short")
        return data

    def _unpack(self) -> bytes:
        if not self._inflater:
            data, self._input = self._input, b""
            return data
        try:
            data = self._inflater.decompress(self._input, _STEP_BYTES)
        except zlib.error:
            self._refuse("is damaged: it does not unpack")
        self._input = self._inflater.unconsumed_tail
        return data

    def _refuse(self, why: str) -> NoReturn:
        raise DamagedPack(f"its member {self._name[:200]!r} {why}", self._pack)
