"""Fetches a pack from the archive, and holds it against what was sent and against the files in the data folder."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from recorderd.audit.packs.directory import DamagedPack, read_directory
from recorderd.audit.packs.files import Files
from recorderd.audit.packs.member import MemberFile
from recorderd.fleet.archive.ledger import Pack
from recorderd.fleet.archive.record_files import RecordFiles
from recorderd_format import limits

_REQUEST_BYTES = 8 * limits.MIB


class FetchedPack:
    """Read by the auditor's own code, so that no record goes for a pack which a checker would refuse."""

    def __init__(self, location: str, copy: IO[bytes], size: int) -> None:
        self._location, self._copy = location, copy
        self._members = read_directory(location, self._read, size)

    def holds(self, record: RecordFiles) -> bool:
        """Whether each of the files is in it, byte for byte."""
        for name, path in record.members:
            if not (member := self._members.get(name)):
                return False
            with MemberFile(self._location, name, member, self._read) as packed, path.open("rb") as original:
                if _digest(packed) != _digest(original):
                    return False
        return True

    def _read(self, start: int, count: int) -> bytes:
        return os.pread(self._copy.fileno(), count, start)


@contextmanager
def fetched(location: str, pack: Pack) -> Iterator[FetchedPack]:
    """Raises `DamagedPack` unless the archive has the very bytes that were sent."""
    source, digest = Files(), hashlib.sha256()
    if (size := source.size(location)) != pack.size:
        raise DamagedPack("it is not there" if size is None else "it has another size than was sent", location)
    with tempfile.TemporaryFile() as copy:
        for start in range(0, pack.size, _REQUEST_BYTES):
            digest.update(data := source.read_range(location, start, _REQUEST_BYTES))
            copy.write(data)
        copy.flush()
        if digest.hexdigest() != pack.sha256:
            raise DamagedPack("it has other bytes than were sent", location)
        yield FetchedPack(location, copy, pack.size)


def _digest(file: IO[bytes]) -> bytes:
    digest = hashlib.sha256()
    while data := file.read(limits.MIB):
        digest.update(data)
    return digest.digest()
