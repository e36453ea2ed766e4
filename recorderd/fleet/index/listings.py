"""Remembers each folder's files and their stamps, to tell which of many thousands have changed."""

import marshal
import os
import sqlite3
from collections.abc import Iterable

from recorderd.fleet.index.schema import stored_name
from recorderd.fleet.index.stamps import FolderStamps, Stamp, is_settled, unpack

_UNSETTLED = ""  # in place of a stamp that a further change might leave as it is


class FolderListings:
    """They change in the transaction in which their places do."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def changes(self, folder: str, stamps: FolderStamps, salt: bytes, since_ns: int) -> set[str] | None:
        """The names that came, went or changed since the last call, or None if all must be looked at.

        `salt` stands for what else the last look depended on.
        """
        place, now = stored_name(folder), dict(zip((salt + one for one in stamps.digests), stamps.packed, strict=True))
        known = dict(self._db.execute("SELECT digest, id FROM listing WHERE place = ?", (place,)))
        before, after = set[tuple[bytes, Stamp]](), set[tuple[bytes, Stamp]]()
        for digest in known.keys() - now.keys():
            before.update(unpack(self._take(known[digest])))
        for digest in now.keys() - known.keys():
            after.update(files := list(unpack(packed := now[digest])))
            kept = [stamp if is_settled(stamp, since_ns) else _UNSETTLED for _, stamp in files]
            if _UNSETTLED in kept:
                digest, packed = os.urandom(16), marshal.dumps(([name for name, _ in files], kept))
            self._db.execute("INSERT INTO listing (place, digest, files) VALUES (?, ?, ?)", (place, digest, packed))
        if known.keys().isdisjoint(now):
            return None
        return {os.fsdecode(name) for name, _ in before ^ after}

    def forget(self, places: Iterable[bytes]) -> None:
        self._db.executemany("DELETE FROM listing WHERE place = ?", zip(places))

    def _take(self, number: int) -> bytes:
        (files,) = self._db.execute("SELECT files FROM listing WHERE id = ?", (number,)).fetchone()
        self._db.execute("DELETE FROM listing WHERE id = ?", (number,))
        return bytes(files)
