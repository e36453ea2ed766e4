"""Adds what only the records' owner has: each session's project, its first prompt, and a cost from its journal.

None of it is proven, and no verdict rests on it.
"""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from recorderd.datadir.layout import DataFolder
from recorderd.datadir.projects import notes_in
from recorderd.datadir.record_names import base_session
from recorderd.fleet.index.schema import as_text
from recorderd.fleet.index.stamps import is_settled, stamp_of
from recorderd.fleet.index.update import Progress
from recorderd_durable.linefile import LineReader
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_format.lines import now_ms

_TAIL = 64  # the bytes by which the list of projects is known to be the one that was read before
_OPENING_EVENTS = 200  # of a journal, among which its first prompt is looked for
_JOURNALED_WITHIN_MS = 1000  # of an event's line in the record


class OwnerFiles(NamedTuple):
    projects: Path
    journal: Path

    @classmethod
    def of(cls, source: str, data_dir: Path | None = None, journal: Path | None = None) -> "OwnerFiles":
        """The data folder is the one that holds the records, else `data_dir` or the user's, as for an archive."""
        near = (DataFolder(folder) for folder in (source, os.path.dirname(source.rstrip("/")) or "."))
        holders = (one for one in near if os.path.isdir(one.records) and os.path.isdir(one.keys))
        folder = next(holders, None) or DataFolder(data_dir)
        return cls(folder.projects, (journal or folder.default_journal()).absolute())


def add_owners_facts(db: sqlite3.Connection, owner: OwnerFiles, progress: Progress) -> None:
    """A record that changes loses its facts, and a journal only changes with its record, so few are read."""
    _read_projects(db, owner.projects)
    _forget_journals(db, owner.journal)
    query = "SELECT id, session, key FROM session WHERE NOT owned"
    if waiting := db.execute(query).fetchall():
        for record, session, key in progress(waiting, len(waiting), "Reading journals"):
            _add(db, record, session, key, owner.journal)


def _remembered(db: sqlite3.Connection, name: str) -> Any:
    return json.loads((db.execute("SELECT value FROM meta WHERE name = ?", (name,)).fetchone() or ["null"])[0])


def _remember(db: sqlite3.Connection, name: str, value: object) -> None:
    db.execute("REPLACE INTO meta VALUES (?, ?)", (name, json.dumps(value)))


def _read_projects(db: sqlite3.Connection, path: Path) -> None:
    def mark(file: LineReader, end: int) -> list[Any]:
        return [os.fspath(path), end, file.read(max(0, end - _TAIL), min(end, _TAIL)).hex()]

    def forget() -> None:
        db.execute("DELETE FROM project")
        db.execute("UPDATE session SET owned = 0")
        _remember(db, "projects", None)

    known = _remembered(db, "projects")
    try:
        with LineReader(path) as file:
            if known and known != mark(file, known[1]):
                known = forget()  # type: ignore[func-returns-value]
            if (now := mark(file, file.size - len(file.torn_tail()))) != known:
                for note in notes_in(file, known[1] if known else 0):
                    which = as_text(note.session), as_text(note.key)
                    db.execute("REPLACE INTO project VALUES (?, ?, ?)", (*which, as_text(note.project)))
                    db.execute("UPDATE session SET owned = 0 WHERE session = ? AND key = ?", which)
                _remember(db, "projects", now)
    except (OSError, BadData):  # there is none, or it is another user's
        if known:
            forget()


def _forget_journals(db: sqlite3.Connection, folder: Path) -> None:
    """Those that have come or gone. A prompt leaves the index with its journal."""
    started, stamp, known = now_ms() * 1_000_000, stamp_of(os.fspath(folder)), _remembered(db, "journal")
    if known == (now := [os.fspath(folder), ascii(stamp)]):
        return
    if known and known[0] != now[0]:
        db.execute("UPDATE session SET owned = 0")
    else:
        there: set[str] = set()
        with suppress(OSError):
            there.update(os.listdir(folder))
        read = db.execute("SELECT id, file, found FROM journaled").fetchall()
        changed = ((record,) for record, file, found in read if (file in there) != found)
        db.executemany("UPDATE session SET owned = 0 WHERE id = ?", changed)
    _remember(db, "journal", now if stamp is None or is_settled(stamp, started) else [now[0], ""])


def _add(db: sqlite3.Connection, record: int, stored: str, key: str, folder: Path) -> None:
    from recorderd.audit.disclosure.journal_binding import run_id_of_session
    from recorderd_journal.folder import SUFFIX

    row = json.loads(db.execute("SELECT row FROM detail WHERE id = ?", (record,)).fetchone()[0])
    session, cost = row["session"] or "", row["cost_usd"]
    file = run_id_of_session(session) + SUFFIX
    # A successor shares the journal of the session's first record, which has all its cost.
    told = _read_journal(folder / file, priced=cost is None and session == base_session(session))
    if told.prompt and session != base_session(session):
        told = told._replace(prompt=_prompt_of_successor(folder / file, row) or told.prompt)
    noted = db.execute("SELECT folder FROM project WHERE session = ? AND key = ?", (stored, key)).fetchone()
    project = json.loads(noted[0]) if noted else told.project or row["project_dir"]
    db.execute(
        "UPDATE session SET owned = 1, project = ?, cost = ? WHERE id = ?",
        (project and as_text(project), told.cost if cost is None else cost, record),
    )
    words = (session, project, told.prompt, row["model"], *(f"{name}={text}" for name, text in row["labels"].items()))
    folded = "\n".join(filter(None, words)).casefold().encode(errors="replace")
    found = os.path.lexists(folder / file)
    db.execute("REPLACE INTO journaled VALUES (?, ?, ?, ?, ?)", (record, file, found, as_text(told.prompt), folded))
    if cost is None:
        db.execute("DELETE FROM spent WHERE record = ?", (record,))
        model = row["model"] or told.model
        db.execute("INSERT INTO spent VALUES (?, ?, ?, 1)", (record, as_text(model), told.cost))


class _Told(NamedTuple):
    project: str | None = None
    prompt: str | None = None
    cost: float | None = None
    model: str | None = None


def _read_journal(path: Path, *, priced: bool) -> _Told:
    """All of it only if its cost is wanted."""
    if not os.path.isfile(path):
        return _Told()
    from recorderd_journal.index.prices import estimate
    from recorderd_journal.index.run_rows import indexed_events, rows_of_run
    from recorderd_journal.reader import JournalReader

    try:
        events = indexed_events(JournalReader(path))
        rows = rows_of_run(events if priced else _until_a_prompt(islice(events, _OPENING_EVENTS)))
    except (OSError, BadData, RecursionError):  # `journal trace` says what is wrong with it
        rows = None
    if not rows:
        return _Told()
    run = rows["runs"][0]
    for waiting in rows["unpriced"] if priced else ():
        run |= estimate(json.loads(waiting["to_price"]), run["started_at"])
    return _Told(
        next((row["project"] for row in rows["projects"]), None),
        (run["task"] or "")[: limits.INDEX_TASK_CHARS] or None,
        run["cost_usd"] if priced else None,
        run["effective_model"] or run["requested_model"] or None,
    )


def _prompt_of_successor(path: Path, row: dict[str, Any]) -> str:
    """Its first, or else the one that it goes on with."""
    from recorderd_journal.index.coerce import text
    from recorderd_journal.reader import JournalReader

    prompt, started = "", row["started_ms"] or 0
    with suppress(OSError, BadData, RecursionError, ValueError, OverflowError):
        for event in (reader := JournalReader(path)):
            if event.type == "user_prompt" and not (payload := event.payload).get("agent_id"):
                at_ms = datetime.fromisoformat(text(reader.fields().get("timestamp"))).timestamp() * 1000
                if at_ms <= started + row["length_ms"] + _JOURNALED_WITHIN_MS:
                    prompt = text(payload.get("prompt"), limits.INDEX_TASK_CHARS)
                if at_ms >= started:
                    break
    return prompt


def _until_a_prompt(events: Iterator[Any]) -> Iterator[Any]:
    for event in events:
        yield event
        if event["type"] == "user_prompt":
            return
