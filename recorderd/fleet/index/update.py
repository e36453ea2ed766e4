"""Brings an index up to date: forgets what has changed, then checks what it does not know."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from recorderd.audit.collection.verifier import verify_each
from recorderd.audit.packs.storage import PackStorage
from recorderd.audit.verify.demands import Demands
from recorderd.fleet.index.entry import Entry
from recorderd.fleet.index.places import Found, Place, Scan
from recorderd.fleet.index.schema import as_text, from_text, plain_name, stored_name

Checked = tuple[int, Entry]
Progress = Callable[[Iterable[Checked], int], Iterable[Checked]]  # takes the results, and how many there will be

_AT_ONCE = 10_000  # names in memory
_COMMIT_SECONDS = 2  # of work that a kill loses


def update(db: sqlite3.Connection, root: str, storage: PackStorage, demands: Demands, progress: Progress) -> list[Found]:
    """Returns what the places hold besides records."""
    with db:  # one transaction, so that no verdict outlives the stamp that it was reached under
        found = _forget_changes(db, root, storage, demands)
    (count,) = db.execute("SELECT count(*) FROM record WHERE NOT checked").fetchone()
    if count:
        with db:
            committed = time.monotonic()
            for record, entry in progress(_check(db, storage, demands), count):
                entry.store(db, record)
                if time.monotonic() > committed + _COMMIT_SECONDS:
                    db.commit()
                    committed = time.monotonic()
    return found


def _forget_changes(db: sqlite3.Connection, root: str, storage: PackStorage, demands: Demands) -> list[Found]:
    def known(name: str, stamp: bytes) -> Found | None:
        row = db.execute("SELECT found FROM place WHERE name = ? AND stamp = ?", (stored_name(name), stamp)).fetchone()
        return row and (nothing if row[0] == "{}" else from_text(row[0], Found))  # type: ignore[no-any-return]

    nothing, found = Found(), []
    gone = dict(db.execute("SELECT name, id FROM place"))
    for place in Scan(root, storage, demands, known):
        gone.pop(stored_name(place.name), None)
        found += [place.found] if place.found != nothing else []
        if place.records is not None:
            _replace(db, place, place.records)
    for number in gone.values():
        _replace_records(db, number, {})
        db.execute("DELETE FROM place WHERE id = ?", (number,))
    if db.execute("SELECT 1 FROM session WHERE failed AND retry").fetchone():
        db.execute("DELETE FROM session WHERE failed AND retry")
    return found


def _replace(db: sqlite3.Connection, place: Place, records: dict[str, bytes]) -> None:
    row = {"name": stored_name(place.name), "stamp": place.stamp, "found": as_text(place.found)}
    db.execute(
        "INSERT INTO place (name, stamp, found) VALUES (:name, :stamp, :found) ON CONFLICT (name)"
        " DO UPDATE SET stamp = :stamp, found = :found WHERE stamp != :stamp OR found != :found",
        row,
    )
    (number,) = db.execute("SELECT id FROM place WHERE name = :name", row).fetchone()
    _replace_records(db, number, {stored_name(name): stamp for name, stamp in records.items()})


def _replace_records(db: sqlite3.Connection, place: int, records: dict[bytes, bytes]) -> None:
    before = dict(db.execute("SELECT name, stamp FROM record WHERE place = ?", (place,)))
    for name in before.keys() | records.keys():
        if (stamp := records.get(name)) and stamp == before.get(name):
            continue
        base = name.rpartition(b"\0")[2]
        for (run,) in db.execute("SELECT run FROM rests_on WHERE base = ?", (base,)).fetchall():
            db.execute("DELETE FROM session WHERE run = ?", (run,))
        if name in before or stamp is not None:  # a pack that became a folder gives its names to another place
            db.execute("DELETE FROM record WHERE name = ? AND (place = ? OR ?)", (name, place, stamp is not None))
        if stamp is not None:
            db.execute("INSERT INTO record (place, name, stamp) VALUES (?, ?, ?)", (place, name, stamp))
            db.execute("DELETE FROM meta WHERE name = 'forks'")


def _check(db: sqlite3.Connection, storage: PackStorage, demands: Demands) -> Iterator[Checked]:
    extract = partial(Entry.of, parent=os.getpid())
    query = f"SELECT id, name FROM record WHERE NOT checked ORDER BY name LIMIT {_AT_ONCE}"
    while rows := db.execute(query).fetchall():
        entries = verify_each([plain_name(name) for _, name in rows], demands, extract, storage)
        yield from zip((record for record, _ in rows), entries, strict=True)
