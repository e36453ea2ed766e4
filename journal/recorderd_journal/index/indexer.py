"""Bring the tables up to date with the journals and index logs on disk, reading only what changed."""

import json
import marshal
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

from recorderd_durable.linefile import LineReader
from recorderd_format.errors import BadData
from recorderd_format.progress import with_progress
from recorderd_journal.folder import SUFFIX
from recorderd_journal.index import index_log, schema
from recorderd_journal.index.coerce import text
from recorderd_journal.index.prices import estimate
from recorderd_journal.index.run_rows import RunRows, indexed_events, rows_of_run, upgraded
from recorderd_journal.layout import with_forks
from recorderd_journal.reader import JournalReader

Listing = dict[str, list[tuple[str, int, int]]]  # by folder, each journal's name, size and time of change

_TAIL = 64  # the bytes by which an index log is known to be the one that was read before


class Indexer:
    def __init__(self, db: sqlite3.Connection, trace_dir: Path) -> None:
        self._db = db
        self._trace_dir = trace_dir

    def is_stale(self) -> bool:
        if not schema.is_current(self._db):
            return True
        folders = self._folders()
        read = {folder: size for folder, size, _ in self._logs_read()}
        if self._log_was_replaced() or any(_log_size(folder) != read.get(folder, 0) for folder in folders):
            return True
        return self._db.execute("SELECT * FROM listing").fetchall() != [(_packed(_listing(folders)),)]

    def update(self, *, afresh: bool = False) -> None:
        """One transaction. Whoever had to wait for it finds nothing left to do."""
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            if afresh or not schema.is_current(self._db) or self._log_was_replaced():
                schema.start_afresh(self._db)
            folders: list[Path] = []
            touched: set[str] = set()
            while folders != (folders := self._folders()):  # an index log can name further folders
                for folder in folders:
                    touched.update(self._read_log(folder))
            self._read_journals(folders, touched)

    def estimate_costs(self) -> None:
        """Of the runs that still wait for it. The prices load only if there are any."""
        if not self._db.execute("SELECT 1 FROM unpriced LIMIT 1").fetchall():
            return
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            waiting = self._db.execute(
                "SELECT run, to_price, started_at FROM unpriced JOIN runs ON id = run"
            ).fetchall()
            self._db.executemany(
                "UPDATE runs SET cost_usd = :cost_usd, cost_source = :cost_source WHERE id = :run",
                ({"run": run, **estimate(json.loads(to_price), started_at)} for run, to_price, started_at in waiting),
            )
            self._db.execute("DELETE FROM unpriced")

    def _folders(self) -> list[Path]:
        named = [self._trace_dir, *(row[0] for row in self._db.execute("SELECT trace_dir FROM far_forks").fetchall())]
        return sorted({folder for trace_dir in named for folder in with_forks(trace_dir) if folder.is_dir()})

    def _logs_read(self) -> list[tuple[Path, int, bytes]]:
        return [(Path(os.fsdecode(name)), end, tail) for name, end, tail in self._db.execute("SELECT * FROM ledgers")]

    def _log_was_replaced(self) -> bool:
        return any(_log_tail(folder, read_to) != tail for folder, read_to, tail in self._logs_read())

    def _read_log(self, folder: Path) -> Iterator[str]:
        """Yields the runs that it says were pruned."""
        key = os.fsencode(folder)
        read_to = (self._db.execute("SELECT read_to FROM ledgers WHERE folder = ?", [key]).fetchone() or [0])[0]
        for kind, value, end in index_log.entries(folder, read_to):
            try:
                if kind == "pruned":
                    run_id = value["runs"][0]["run_id"]
                    value["runs"][0]["trace_dir"] = text(str(folder))
                    self._db.execute("REPLACE INTO pruned VALUES (?, ?)", (run_id, json.dumps(upgraded(value))))
                    yield run_id
                elif kind == "metrics":
                    self._insert("metrics", schema.METRICS, value)
                elif kind == "fork":
                    self._db.execute("REPLACE INTO far_forks VALUES (:folder, :trace_dir)", value)
            except (LookupError, TypeError, sqlite3.ProgrammingError):
                raise index_log.damaged(folder, read_to) from None
            read_to = end
        if read_to:
            self._db.execute("REPLACE INTO ledgers VALUES (?, ?, ?)", (key, read_to, _log_tail(folder, read_to)))

    def _read_journals(self, folders: list[Path], touched: set[str]) -> None:
        """`touched` gathers the runs whose row may have to come from another copy, or from what pruning kept."""
        listing = _listing(folders)
        self._db.execute("REPLACE INTO listing (rowid, packed) VALUES (1, ?)", [_packed(listing)])
        on_disk = {
            (os.fsencode(f"{folder}/{name}"), size, changed)
            for folder, journals in listing.items()
            for name, size, changed in journals
        }
        read = set(self._db.execute("SELECT path, size, changed FROM journals"))
        for path, _, _ in read - on_disk:
            touched.update(self._db.execute("SELECT run_id FROM journals WHERE path = ?", [path]).fetchone())
            self._db.execute("DELETE FROM journals WHERE path = ?", [path])
        new = sorted(on_disk - read)
        for stamp in with_progress(new, len(new), "Indexing journals"):
            rows = _rows_of_file(stamp[0])
            run_id = rows["runs"][0]["run_id"] if rows else None
            self._db.execute("INSERT INTO journals VALUES (?, ?, ?, ?)", (*stamp, run_id))
            if rows and self._best_copy(rows["runs"][0]["run_id"]) == stamp[0]:
                self._put(rows)
                touched.discard(run_id)
        for run_id in sorted(filter(None, touched)):
            if copy := self._best_copy(run_id):
                rows = _rows_of_file(copy)
            else:
                kept = self._db.execute("SELECT digest FROM pruned WHERE run_id = ?", [run_id]).fetchone()
                rows = json.loads(kept[0]) if kept else None
            self._drop(run_id)
            if rows:
                self._put(rows)

    def _best_copy(self, run_id: str) -> bytes | None:
        """Of the files that claim to be a run: the one named after it, then the longest."""
        copies = self._db.execute("SELECT path, size FROM journals WHERE run_id = ?", [run_id]).fetchall()
        own_name = f"/{run_id}{SUFFIX}".encode()
        return max(copies, key=lambda copy: (copy[0].endswith(own_name), copy[1], copy[0]))[0] if copies else None

    def _drop(self, run_id: str) -> None:
        if found := self._db.execute("SELECT id FROM runs WHERE run_id = ?", [run_id]).fetchone():
            self._db.execute("DELETE FROM runs WHERE id = ?", found)
            for table in schema.PARTS:
                self._db.execute(f"DELETE FROM {table} WHERE run = ?", found)

    def _put(self, rows: RunRows) -> None:
        run = rows["runs"][0]
        self._drop(run["run_id"])
        run["model"] = run["effective_model"] or run["requested_model"] or run["model_path"]
        number = self._db.execute(_insertion("runs", schema.RUNS), [run[name] for name in schema.RUNS]).lastrowid
        prompts = dict.fromkeys([run["task"] or "", *(row["prompt"] for row in rows["prompts"])])
        rows["texts"] = [{**run, "folded_prompts": "\n".join(prompts).casefold(), "steps": json.dumps(run["steps"])}]
        for table, columns in schema.PARTS.items():
            if rows[table]:
                self._insert(table, ("run", *columns), ({**row, "run": number} for row in rows[table]))

    def _insert(self, table: str, columns: tuple[str, ...], rows: Iterable[Mapping[str, Any]]) -> None:
        self._db.executemany(_insertion(table, columns), ([row[name] for name in columns] for row in rows))


@cache
def _insertion(table: str, columns: tuple[str, ...]) -> str:
    return f"INSERT OR IGNORE INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


def _listing(folders: Sequence[Path]) -> Listing:
    """Every query pays for this, once for each journal. Going by a descriptor spares the kernel the whole path."""
    listing: Listing = {}
    for folder in folders:
        with suppress(FileNotFoundError), ExitStack() as stack:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            journals = listing[os.fspath(folder)] = []
            for entry in stack.enter_context(os.scandir(descriptor)):
                if entry.name.endswith(SUFFIX) and entry.is_file():
                    try:
                        status = entry.stat()
                    except FileNotFoundError:  # pruned this instant
                        continue
                    journals.append((entry.name, status.st_size, status.st_ctime_ns))
    return listing


def _packed(listing: Listing) -> bytes:
    return marshal.dumps(listing, 2)  # the last version whose bytes depend on the values alone


def _log_size(folder: Path) -> int:
    path = folder / index_log.FILE_NAME
    return path.stat().st_size if path.exists() else 0


def _log_tail(folder: Path, end: int) -> bytes:
    if not _log_size(folder):
        return b""
    with LineReader(folder / index_log.FILE_NAME) as reader:
        return reader.read(max(0, end - _TAIL), min(end, _TAIL))


def _rows_of_file(path: bytes) -> RunRows | None:
    reader = JournalReader(os.fsdecode(path))
    try:
        rows = rows_of_run(indexed_events(reader))
    except (FileNotFoundError, BadData, RecursionError):  # gone, or no journal; `trace` says what is wrong with it
        return None
    if rows:
        rows["runs"][0].update(trace_path=text(reader.path), trace_dir=text(os.path.dirname(reader.path)))
    return rows
