"""The sessions that witnesses list, and those that a folder holds, compared on disk since both may be millions."""

import pickle
import sqlite3
from collections.abc import AsyncIterable, Iterable, Iterator

from recorderd_witness.protocol import WitnessedSession

_SCHEMA = """
    CREATE TABLE seen (fp, key, first_ms, session, witness, PRIMARY KEY (fp, key)) WITHOUT ROWID;
    CREATE TABLE held (fp, key, PRIMARY KEY (fp, key)) WITHOUT ROWID;
"""
_LACKING = "FROM seen WHERE NOT EXISTS (SELECT 1 FROM held WHERE held.fp = seen.fp AND held.key = seen.key)"


class WitnessedSessions:
    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(_SCHEMA)
        self._witnesses = 0

    def hold(self, sessions: Iterable[tuple[str, str]]) -> None:
        """Each is a recorder's key and a `session_fp`."""
        with self._db:
            rows = ((fp, _stored(key)) for key, fp in sessions)
            self._db.executemany("INSERT OR IGNORE INTO held VALUES (?, ?)", rows)

    def held_keys(self) -> list[str]:
        return [_plain(key) for (key,) in self._db.execute("SELECT DISTINCT key FROM held ORDER BY key")]

    async def add_listing(self, listing: AsyncIterable[tuple[str, WitnessedSession]]) -> int:
        """All of one witness's, each with its recorder's key, or none if that fails. Returns how many they are."""
        self._witnesses += 1
        with self._db:
            async for key, one in listing:
                row = one.session_fp, _stored(key), one.first_ms, pickle.dumps(tuple(one)), self._witnesses
                self._db.execute("REPLACE INTO seen VALUES (?, ?, ?, ?, ?)", row)
        return int(self._db.execute("SELECT count(*) FROM seen WHERE witness = ?", (self._witnesses,)).fetchone()[0])

    def is_listed(self, session_fp: str) -> bool:
        return session_fp.isascii() and bool(
            self._db.execute("SELECT 1 FROM seen WHERE fp = ?", (session_fp,)).fetchone()
        )

    def any_lacking(self) -> bool:
        return bool(self._db.execute(f"SELECT 1 {_LACKING}").fetchone())

    def lacking(self) -> Iterator[tuple[str, WitnessedSession]]:
        """Listed and not held: by key, and the oldest first."""
        rows = self._db.execute(f"SELECT key, session {_LACKING} ORDER BY key, first_ms, fp")
        return ((_plain(key), WitnessedSession(*pickle.loads(session))) for key, session in rows)

    def close(self) -> None:
        self._db.close()


def _stored(key: str) -> bytes:
    """An unchecked line may name anything as its key."""
    return key.encode(errors="surrogatepass")


def _plain(key: bytes) -> str:
    return key.decode(errors="surrogatepass")
