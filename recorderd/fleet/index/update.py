"""Brings an index up to date: forgets what has changed, then checks what it does not know."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from recorderd.audit.collection.verifier import verify_each
from recorderd.audit.packs.catalog import Catalog
from recorderd.audit.packs.files import Files
from recorderd.audit.packs.storage import PackStorage
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.storage import Storage
from recorderd.fleet.index.entry import IndexEntry
from recorderd.fleet.index.listings import FolderListings
from recorderd.fleet.index.places import Found, Place, Scan
from recorderd.fleet.index.schema import as_text, from_text, plain_name, stored_name
from recorderd_format.progress import with_progress

Checked = tuple[int, IndexEntry | None]
Progress = Callable[[Iterable[Any], int, str], Iterable[Any]]  # takes results, how many there will be, and of what work

_AT_ONCE = 10_000  # names in memory
_COMMIT_SECONDS = 2  # of work that a kill loses


class Updated(NamedTuple):
    found: list[Found]  # what the places hold besides records
    storage: PackStorage


def update(db: sqlite3.Connection, root: str, demands: Demands, progress: Progress) -> Updated:
    """In the caller's transaction, which it commits now and then, but never between a stamp and what that voids."""
    files = Files()
    found = _forget_changes(db, root, files, demands)
    storage = PackStorage([root], files)
    if db.execute("SELECT 1 FROM record WHERE NOT checked").fetchone():
        if not storage.pack_of(root):
            storage = PackStorage([root], files, _catalog(db, [pack for place in found for pack in place.packs]))
        _check_the_rest(db, storage, demands, progress)
    return Updated(found, storage)


def is_complete(db: sqlite3.Connection) -> bool:
    """Neither new nor left half done, by this process or another."""
    query = "SELECT EXISTS (SELECT 1 FROM place) AND NOT EXISTS (SELECT 1 FROM record WHERE NOT checked)"
    return bool(db.execute(query).fetchone()[0])


def fill(db: sqlite3.Connection, records: Iterable[str], storage: Storage, demands: Demands) -> None:
    """An index that is used once, of just these records."""
    db.executemany("INSERT OR IGNORE INTO record (name) VALUES (?)", zip(map(stored_name, records)))
    _check_the_rest(db, storage, demands, with_progress)


def _catalog(db: sqlite3.Connection, packs: Sequence[str]) -> Catalog:
    """From what the index knows, which spares a request for each pack."""
    catalog, packed = Catalog(), set(map(stored_name, packs))
    query = "SELECT record.name, place.name FROM record CROSS JOIN place ON place.id = place ORDER BY record.name"
    for name, place in db.execute(query) if packs else ():
        catalog.add(plain_name(name), packed=place in packed)
    return catalog


def _check_the_rest(db: sqlite3.Connection, storage: Storage, demands: Demands, progress: Progress) -> None:
    (count,) = db.execute("SELECT count(*) FROM record WHERE NOT checked").fetchone()
    committed = time.monotonic()
    for record, entry in progress(_check(db, storage, demands), count, "Indexing"):
        if entry:
            entry.store(db, record)
        db.execute("UPDATE record SET checked = 1 WHERE id = ?", (record,))
        if time.monotonic() > committed + _COMMIT_SECONDS:
            db.commit()
            committed = time.monotonic()


def _forget_changes(db: sqlite3.Connection, root: str, files: Files, demands: Demands) -> list[Found]:
    def known(name: str, stamp: bytes | None) -> Found | None:
        query = "SELECT found FROM place WHERE name = ? AND stamp = ifnull(?, stamp)"
        row = db.execute(query, (stored_name(name), stamp)).fetchone()
        return row and (nothing if row[0] == "{}" else from_text(row[0], Found))

    nothing, found, listings = Found(), [], FolderListings(db)
    gone = dict(db.execute("SELECT name, id FROM place"))
    for place in Scan(root, files, demands, known, listings):
        gone.pop(stored_name(place.name), None)
        found += [place.found] if place.found != nothing else []
        if place.records is not None:
            _replace(db, place, place.records)
    listings.forget(gone)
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
    _replace_records(db, number, {stored_name(name): stamp for name, stamp in records.items()}, place.among)


def _replace_records(
    db: sqlite3.Connection, place: int, records: dict[bytes, bytes], among: set[str] | None = None
) -> None:
    query = "SELECT name, stamp FROM record WHERE place = ?"
    if among is None:
        before = dict(db.execute(query, (place,)))
    else:
        before = dict(row for name in among for row in db.execute(f"{query} AND name = ?", (place, stored_name(name))))
    for name in before.keys() | records.keys():
        if (stamp := records.get(name)) and stamp == before.get(name):
            continue
        base = name.rpartition(b"\0")[2]
        for (run,) in db.execute("SELECT run FROM rests_on WHERE base = ?", (base,)).fetchall():
            db.execute("DELETE FROM session WHERE run = ?", (run,))
        # A pack that became a folder gives its names to another place.
        db.execute("DELETE FROM record WHERE name = ? AND (place = ? OR ?)", (name, place, stamp is not None))
        # Which of its copies is checked may change too.
        if db.execute("UPDATE record SET checked = 0 WHERE base = ? AND checked", (base,)).rowcount:
            db.execute("DELETE FROM session WHERE id IN (SELECT id FROM record WHERE base = ?)", (base,))
        if stamp is not None:
            db.execute("INSERT INTO record (place, name, base, stamp) VALUES (?, ?, ?, ?)", (place, name, base, stamp))
            db.execute("DELETE FROM meta WHERE name = 'forks'")


def _check(db: sqlite3.Connection, storage: Storage, demands: Demands) -> Iterator[Checked]:
    extract = partial(IndexEntry.of, parent=os.getpid())
    query = f"SELECT id, name FROM record WHERE NOT checked ORDER BY name LIMIT {_AT_ONCE}"
    while rows := {record: plain_name(name) for record, name in db.execute(query)}:
        latest = {record: name for record, name in rows.items() if storage.latest(name) == name}
        yield from ((record, None) for record in rows.keys() - latest.keys())
        yield from zip(latest, verify_each(list(latest.values()), demands, extract, storage), strict=True)
