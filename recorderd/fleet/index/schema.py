"""The index's tables, and how values go into them. An agent's text is stored as JSON, which spells any character."""

import json
import os
import zlib
from typing import Any

import msgspec

from recorderd.audit.verify.timeline import Step

PAGE_STEPS = 200

SCHEMA = """
BEGIN;
CREATE TABLE meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
-- One folder, without those in it, or one pack, and what else than records was found there
CREATE TABLE place (id INTEGER PRIMARY KEY, name BLOB UNIQUE, stamp BLOB, found TEXT);
-- A chunk of a folder's names and stamps
CREATE TABLE listing (id INTEGER PRIMARY KEY, place BLOB, digest BLOB, files BLOB);
CREATE INDEX listing_by_place ON listing (place, digest);
-- A record's file. `stamp` stands for it and its companions. Once `checked`, it has a row in `session`, unless
-- another copy is checked in its place.
CREATE TABLE record (id INTEGER PRIMARY KEY, place, name BLOB UNIQUE, base BLOB, stamp BLOB, checked DEFAULT 0);
CREATE INDEX record_by_base ON record (base);
CREATE INDEX record_by_place ON record (place);
CREATE INDEX record_to_check ON record (name) WHERE NOT checked;

CREATE TABLE session (
    id INTEGER PRIMARY KEY, session, key, head, lines, started, ended, listed, failed, retry, blind,
    calls, outside, tokens, run, follows, follows_lines, follows_head, active, outcome, closed, is_boundary,
    owned DEFAULT 0, project, cost  -- the last two hold once the owner's facts are added
);
CREATE INDEX session_to_own ON session (id) WHERE NOT owned;
CREATE INDEX session_by_project ON session (project);
CREATE INDEX session_by_start ON session (started, ended, listed);
CREATE INDEX session_by_id ON session (session, key, head, lines, failed);
CREATE INDEX session_by_run ON session (run) WHERE run IS NOT NULL;
CREATE INDEX session_failed ON session (retry) WHERE failed;
CREATE INDEX session_blind ON session (blind, started, ended) WHERE blind;
CREATE INDEX session_following ON session (follows) WHERE follows_lines;
CREATE TABLE detail (id INTEGER PRIMARY KEY, row TEXT, counts TEXT, verdict BLOB);
CREATE TABLE total (name TEXT PRIMARY KEY, count) WITHOUT ROWID;
CREATE TABLE page (record, number, steps BLOB, UNIQUE (record, number));
-- A row for each of a session's models. Its calls count under the `main` one.
CREATE TABLE spent (record, model, cost, main, PRIMARY KEY (record, model)) WITHOUT ROWID;
-- The owner's: the data folder's list of projects, and each record's journal, with all that a search by words reads
CREATE TABLE project (session, key, folder, PRIMARY KEY (session, key)) WITHOUT ROWID;
CREATE TABLE journaled (id INTEGER PRIMARY KEY, file, found, prompt, folded BLOB);

-- What the filters look for, each once, and the records that have it
CREATE TABLE term (id INTEGER PRIMARY KEY, kind, text, UNIQUE (kind, text));
CREATE TABLE use (term, record, PRIMARY KEY (term, record)) WITHOUT ROWID;
CREATE INDEX use_by_record ON use (record);

-- A run's verdicts rest on the files with these names, also on those that are absent.
CREATE TABLE rests_on (base BLOB, run, PRIMARY KEY (base, run)) WITHOUT ROWID;
CREATE TABLE observed_in (boundary BLOB, record, PRIMARY KEY (boundary, record)) WITHOUT ROWID;
CREATE INDEX observed_by_record ON observed_in (record);
-- These two are filled when they are first asked for.
CREATE TABLE head (record, lines, hash, PRIMARY KEY (record, lines)) WITHOUT ROWID;
CREATE TABLE observation (record, seq, placed TEXT);
CREATE INDEX observation_by_step ON observation (record, seq);

CREATE TRIGGER counted AFTER INSERT ON detail BEGIN
    INSERT INTO total SELECT key, value FROM json_each(new.counts) WHERE true
        ON CONFLICT (name) DO UPDATE SET count = count + excluded.count;
END;
CREATE TRIGGER uncounted AFTER DELETE ON detail BEGIN
    INSERT INTO total SELECT key, -value FROM json_each(old.counts) WHERE true
        ON CONFLICT (name) DO UPDATE SET count = count + excluded.count;
END;
CREATE TRIGGER unused AFTER DELETE ON use WHEN NOT EXISTS (SELECT 1 FROM use WHERE term = old.term) BEGIN
    DELETE FROM term WHERE id = old.term;
END;
CREATE TRIGGER unchecked AFTER DELETE ON session BEGIN
    UPDATE record SET checked = 0 WHERE id = old.id;
    DELETE FROM detail WHERE id = old.id;
    DELETE FROM page WHERE record = old.id;
    DELETE FROM spent WHERE record = old.id;
    DELETE FROM journaled WHERE id = old.id;
    DELETE FROM use WHERE record = old.id;
    DELETE FROM observed_in WHERE record = old.id;
    DELETE FROM head WHERE record = old.id;
    DELETE FROM observation WHERE record = old.id;
    DELETE FROM meta WHERE name = 'forks';
END;
CREATE TRIGGER removed AFTER DELETE ON record BEGIN
    DELETE FROM session WHERE id = old.id;
END;
COMMIT;
"""


def stored_name(name: str) -> bytes:
    """Sorts as a walk goes: a folder's files before any name that only starts like the folder's."""
    return os.fsencode(name).replace(b"/", b"\0")


def plain_name(stored: bytes) -> str:
    return os.fsdecode(stored.replace(b"\0", b"/"))


def as_text(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":"))


def packed(text: str) -> bytes:
    return zlib.compress(text.encode(), 1)


def unpacked(data: bytes) -> str:
    return zlib.decompress(data).decode()


def from_text(text: str, kind: Any) -> Any:
    return msgspec.convert(json.loads(text), kind)


def packed_steps(steps: list[Step]) -> bytes:
    """msgspec alone is several times as fast, and refuses only half a surrogate pair."""
    try:
        return zlib.compress(msgspec.json.encode(steps), 1)
    except UnicodeEncodeError:
        return packed(as_text(steps))


def unpacked_steps(data: bytes) -> list[Step]:
    try:
        return msgspec.json.decode(zlib.decompress(data), type=list[Step])
    except msgspec.DecodeError:
        steps: list[Step] = from_text(unpacked(data), list[Step])
        return steps
