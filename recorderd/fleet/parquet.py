"""Sessions, calls and observations as Parquet files: `TABLE/day=YYYY-MM-DD/part-0.parquet`, by days in UTC."""

import marshal
import shutil
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recorderd.audit.collection.placement import Placed, Placement
from recorderd.audit.collection.totals import BriefVerdict, Totals
from recorderd.audit.render import sentences
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.summary import label_text
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.verdict import Verdict
from recorderd.fleet.index.index import read_once
from recorderd.fleet.index.view import View
from recorderd_durable import files
from recorderd_format import names
from recorderd_format.errors import BadData
from recorderd_format.lines import format_time
from recorderd_format.progress import with_progress

_TEXT, _COUNT, _FLAG, _TIME = pa.string(), pa.int64(), pa.bool_(), pa.timestamp("ms", "UTC")
_TEXTS = pa.list_(_TEXT)
_OF_RECORD = {"session": _TEXT, "recorder": _TEXT, "recorder_host": _TEXT, "intact": _FLAG}
_TABLES = {
    "sessions": _OF_RECORD
    | {"file": _TEXT, "started": _TIME, "ended": _TIME, "labels": pa.map_(_TEXT, _TEXT), "model": _TEXT}
    | dict.fromkeys(("lines", "calls", "outside", "observations", "observations_outside", "lost"), _COUNT)
    | dict.fromkeys(names.TOKENS, _COUNT)
    | {"closed": _FLAG, "ending": _TEXT, "witnessed": _TEXT, "failure": _TEXT, "boundary": _TEXT},
    "calls": _OF_RECORD
    | {"seq": _COUNT, "time": _TIME, "tool": _TEXT, "use_id": _TEXT, "agent_id": _TEXT, "agent_type": _TEXT}
    | {"result": _TEXT, "duration_ms": _COUNT, "paths": _TEXTS, "hosts": _TEXTS, "datasets": _TEXTS}
    | {"outside": _FLAG, "outside_what": _TEXTS},
    "observations": _OF_RECORD
    | {"boundary": _TEXT, "seq": _COUNT, "call_seq": _COUNT, "time": _TIME, "kind": _TEXT, "actor": _TEXT}
    | {"path": _TEXT, "host": _TEXT, "address": _TEXT, "port": _COUNT, "unseen": _TEXT, "times": _COUNT}
    | {"outside": _FLAG, "named": _FLAG},
}
_GROUP_ROWS = 20_000
_Row = tuple[str, int, Mapping[str, Any]]  # the table, the time that decides the day, and the columns


def write_parquet(records: Sequence[str], output: Path, demands: Demands, totals: Totals) -> None:
    """The folder appears whole or not at all. Each record is checked anew, and its verdict is added to `totals`."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise BadData(f"{output} exists: export writes a new folder, or fills an empty one")
    draft = Path(files.draft_name(output := output.resolve()))
    with closing(sqlite3.connect("")) as by_day:  # sorts without holding the rows in memory
        by_day.executescript("PRAGMA journal_mode = OFF; CREATE TABLE row (name, day, cells)")

        def gather(view: View) -> None:
            rows = (
                (name, format_time(at_ms)[:10], _cells(name, row)) for name, at_ms, row in _rows(view, records, totals)
            )
            by_day.executemany("INSERT INTO row VALUES (?, ?, ?)", rows)

        read_once(records, totals.survey.storage, demands, gather)
        by_day.execute("CREATE INDEX by_day ON row (name, day)")
        try:
            for name in _TABLES:
                _write_table(by_day, name, draft / name)
            files.publish_dir(draft, output)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _write_table(by_day: sqlite3.Connection, name: str, folder: Path) -> None:
    """A table without rows gets an empty file, since a query of no file fails."""
    schema = pa.schema(_TABLES[name].items())
    days = by_day.execute("SELECT DISTINCT day FROM row WHERE name = ?", (name,)).fetchall()
    for (day,) in days or [by_day.execute("SELECT ifnull(min(day), '1970-01-01') FROM row").fetchone()]:
        files.make_dir(part := folder / f"day={day}", 0o755)
        rows = by_day.execute("SELECT cells FROM row WHERE name = ? AND day = ? ORDER BY rowid", (name, day))
        with pq.ParquetWriter(part / "part-0.parquet", schema) as writer:
            while group := rows.fetchmany(_GROUP_ROWS):
                columns = zip(*(marshal.loads(cells) for (cells,) in group), strict=True)
                writer.write_table(pa.table(list(map(list, columns)), schema=schema))


def _rows(view: View, records: Sequence[str], totals: Totals) -> Iterator[_Row]:
    placed_runs = set()
    for record in with_progress(records, len(records), "Exporting"):
        verdict, row = view.verdict(record), view.session(record)
        totals.add(brief := BriefVerdict.of(verdict))
        of_record = {name: row[name] for name in _OF_RECORD}
        if not brief.annex:
            yield "sessions", verdict.summary.started_ms or 0, row | _session(verdict, row)
        for step in () if verdict.is_boundary else view.steps(record):
            if step.is_tool:
                yield "calls", step.at_ms, of_record | _call(step)
        if (boundary := verdict.boundary) and (run := (boundary.key, boundary.record)) not in placed_runs:
            placed_runs.add(run)
            with closing(Placement(record, boundary.record, view.storage)) as placement:
                for placed in placement:
                    seen = of_record | _observation(placed) | {"session": placed.session or boundary.record}
                    yield "observations", placed.recorded.observation.at_ms, seen


def _session(verdict: Verdict, row: Mapping[str, Any]) -> dict[str, Any]:
    summary, by_model = verdict.summary, row["tokens"].values()
    return {
        "started": summary.started_ms,
        "ended": summary.last and summary.last.at_ms,
        "labels": [(name, label_text(value)) for name, value in summary.own_labels.items()],
        "model": summary.model and str(summary.model),
        "failure": verdict.first_failure and f"{verdict.first_failure.gate}: {verdict.first_failure.why}",
        "boundary": verdict.boundary and verdict.boundary.record,
        **{kind: sum(used.get(kind, 0) for used in by_model) if by_model else None for kind in names.TOKENS},
    }


def _call(step: Step) -> dict[str, Any]:
    touched, (agent_id, agent_type) = step.touched, step.agent or (None, None)
    return {
        "seq": step.seq,
        "time": step.at_ms,
        "tool": step.tool,
        "use_id": step.use_id,
        "agent_id": agent_id,
        "agent_type": agent_type,
        "result": step.result,
        "duration_ms": step.took_ms and round(step.took_ms),
        **{kind: touched.get(kind, []) for kind in ("paths", "hosts", "datasets") if touched is not None},
        "outside": None if touched is None else bool(step.outside),
        "outside_what": list(sentences.outside_words(step.outside or {})),
    }


def _observation(placed: Placed) -> dict[str, Any]:
    found = placed.as_json()
    return found | {"boundary": placed.record, "time": placed.recorded.observation.at_ms, "actor": found["by"]}


def _cells(table: str, row: Mapping[str, Any]) -> bytes:
    return marshal.dumps([_storable(row.get(column)) for column in _TABLES[table]])


def _storable(value: Any) -> Any:
    """Parquet takes no lone surrogate, and no number of more than 64 bits."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, list | tuple):
        return type(value)(map(_storable, value))
    return max(-(2**62), min(value, 2**62)) if type(value) is int else value
