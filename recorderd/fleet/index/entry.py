"""What the index keeps of one record. It is made where the record is checked, which may be another process."""

import io
import json
import marshal
import os
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

from recorderd.audit.collection.totals import BriefVerdict
from recorderd.audit.collection.verifier import RecordCheck
from recorderd.audit.verify.failure import Failure
from recorderd.audit.verify.summary import label_text
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.usage import Usage
from recorderd.audit.verify.verdict import Verdict
from recorderd.datadir.record_names import file_name, generation
from recorderd.fleet.index.filters import Blind, Term, TermKind, call_terms, label_terms
from recorderd.fleet.index.outcome import Activity
from recorderd.fleet.index.schema import PAGE_STEPS, as_text, packed, packed_steps, stored_name
from recorderd_format import limits, names
from recorderd_format.lines import format_time
from recorderd_format.signing import key_id


class IndexEntry(NamedTuple):
    session: dict[str, Any]  # the columns of that table
    row: str
    counts: str
    verdict: bytes
    spent: list[tuple[str, float | None, bool]]
    boundary_files: list[str]
    rests_on: list[str]
    pages: IO[bytes]  # of steps, each with its terms

    @classmethod
    def of(cls, check: RecordCheck, parent: int) -> "IndexEntry":
        """A long record is checked in the process `parent`, where its pages can wait in a file."""
        pages = _Pages()
        verdict = check(on_step=pages.add)
        summary, brief, boundary = verdict.summary, BriefVerdict.of(verdict), verdict.boundary
        verdict.warnings = []  # those are of the folder
        pages.terms.update(label_terms(summary.labels | summary.own_labels))
        if boundary and boundary.gateway:  # a call that ran unreported is found as one that was outside
            unreported = (str(call["tool"]).lower() for call in boundary.gateway.unreported.first)
            pages.terms.update((TermKind.TOOL.value, json.dumps((tool, True))) for tool in unreported)
        pages.flush()
        pages.file.seek(0)
        tokens = {
            model: {kind: min(used[kind], _MOST) for kind in names.TOKENS}
            for model, used in summary.usage.models.items()
        }
        follows, row = summary.follows or ("", 0, ""), _row(verdict)
        costs, active_ms = _costs(summary.usage, row["started"]), max(pages.activity.active_ms, summary.started_ms or 0)
        named = str(summary.model)[: limits.NAME_CHARS] if summary.model else None
        main = max(tokens, key=lambda model: costs.get(model) or sum(tokens[model].values()), default=named)
        row |= {
            "steps": pages.count,
            "tokens": tokens,
            "cost_usd": sum(costs.values()) if costs else None,
            "cost_at_least": summary.usage.at_least,
            "model": main,
            "outcome": pages.activity.outcome(summary.closed),
            "started_ms": summary.started_ms,
            "length_ms": active_ms - (summary.started_ms or 0),
            "project_dir": root if isinstance(root := summary.labels.get(names.ROOT), str) else None,
        }
        columns = {
            "session": as_text(summary.session),
            "key": as_text(summary.public_key),
            "head": as_text(brief.head),
            "lines": verdict.entries,
            "started": summary.started_ms or 0,
            "ended": summary.last.at_ms if summary.last else 0,
            "listed": not brief.annex,
            "failed": not verdict.ok,
            "retry": any(map(_may_pass, verdict.failures)),
            "blind": 0 if brief.annex or not verdict.ok else Blind.of(brief.counts),
            "calls": row["calls"],
            "outside": row["outside"] and min(row["outside"], _MOST),
            "tokens": sum(sum(used.values()) for used in tokens.values()),
            "run": boundary and as_text(boundary.record),
            "follows": as_text(follows[0]),
            "follows_lines": min(follows[1], _MOST),
            "follows_head": as_text(follows[2]),
            "active": active_ms,
            "outcome": row["outcome"],
            "closed": summary.closed,
            "is_boundary": verdict.is_boundary,
        }
        rests_on = []
        if boundary:
            generations = (generation(boundary.record, number + 1) for number in range(len(boundary.files) + 1))
            rests_on = [*map(file_name, generations), *map(os.path.basename, boundary.files)]
            rests_on += map(file_name, boundary.sessions)
        return cls(
            columns,
            as_text(row),
            as_text(_counts(brief, verdict)),
            packed(verdict.dump()),
            [(as_text(model), costs.get(model or ""), model == main) for model in tokens or [main]],
            boundary.files if boundary else [],
            rests_on,
            pages.file if os.getpid() == parent else io.BytesIO(pages.file.read()),
        )

    def store(self, db: sqlite3.Connection, record: int) -> None:
        columns = self.session | {"id": record}
        db.execute(f"INSERT INTO session ({', '.join(columns)}) VALUES (:{', :'.join(columns)})", columns)
        db.execute("INSERT INTO detail VALUES (?, ?, ?, ?)", (record, self.row, self.counts, self.verdict))
        db.executemany(f"INSERT INTO spent VALUES ({record}, ?, ?, ?)", self.spent)
        if run := columns["run"]:
            db.executemany(
                "INSERT OR IGNORE INTO rests_on VALUES (?, ?)", ((os.fsencode(n), run) for n in self.rests_on)
            )
            files = zip(map(stored_name, self.boundary_files))
            db.executemany(f"INSERT OR IGNORE INTO observed_in VALUES (?, {record})", files)
        for number, (steps, terms) in enumerate(self._read_pages()):
            db.execute("INSERT INTO page VALUES (?, ?, ?)", (record, number, steps))
            db.executemany("INSERT OR IGNORE INTO term (kind, text) VALUES (?, ?)", terms)
            db.executemany(
                f"INSERT OR IGNORE INTO use SELECT id, {record} FROM term WHERE kind = ? AND text = ?", terms
            )

    def _read_pages(self) -> Iterator[tuple[bytes, list[Term]]]:
        with self.pages, suppress(EOFError):
            while True:
                yield marshal.load(self.pages)


_MOST = 2**40  # a forged count is cut to this, so that SQLite can add many


class _Pages:
    def __init__(self) -> None:
        self.file: IO[bytes] = SpooledTemporaryFile(4 * limits.MIB)
        self.count = 0
        self.terms: set[Term] = set()
        self.activity = Activity()
        self._steps: list[Step] = []
        self._observed = False

    def add(self, step: Step) -> None:
        if not self.count:
            self._observed = names.BOUNDARY_OF in (step.labels or ())
        if step.is_tool:
            self.terms.update(call_terms(step, self._observed))
        self.activity.add(step)
        self._steps.append(step)
        self.count += 1
        if len(self._steps) == PAGE_STEPS:
            self.flush()

    def flush(self) -> None:
        self.file.write(marshal.dumps((packed_steps(self._steps), list(self.terms))))
        self._steps, self.terms = [], set()


def _row(verdict: Verdict) -> dict[str, Any]:
    summary, covered = verdict.summary, verdict.witnesses.lines_covered
    return {
        "file": verdict.file,
        "session": summary.session or None,
        "started": summary.last and format_time(summary.started_ms or 0),
        "ended": summary.last and format_time(summary.last.at_ms),
        "labels": summary.own_labels,
        "calls": verdict.calls[0],
        "outside": verdict.outside,
        "observations": verdict.boundary.count if verdict.boundary else None,
        "observations_outside": verdict.observed_outside if verdict.boundary else None,
        "unreported": verdict.unreported if verdict.boundary and verdict.boundary.gateway else None,
        "unobserved": verdict.unobserved,
        "lost": summary.lost,
        "closed": summary.closed,
        "witnessed": "no" if not covered else "yes" if covered == verdict.entries else "partly",
        "intact": verdict.ok,
        "first_failure": verdict.first_failure and verdict.first_failure.as_json(),
        "recorder": key_id(summary.public_key) if summary.public_key else None,
        "recorder_host": label_text(summary.own_labels["host"]) if "host" in summary.own_labels else None,
        "lines": verdict.entries,
        "ending": _ending(verdict),
    }


def _costs(usage: Usage, started: str | None) -> dict[str, float]:
    """By model, at list prices. Empty unless every model call has its tokens and a price."""
    if usage.uncounted or not usage.models:
        return {}
    from recorderd_journal.index.prices import estimate

    costs = {}
    for group in usage.groups():
        to_price = {"stated": 0, "groups": [group | {"calls": max(group["calls"], 1)}], "source": usage.source}
        costs[group["model"]] = estimate(to_price, started)["cost_usd"]
    return {} if None in costs.values() else costs


def _ending(verdict: Verdict) -> str | None:
    """`runtime` if the agent's runtime ended the session, else who did, and None if it is not closed."""
    closers, last = verdict.summary.marks(names.CLOSED_BY).first, verdict.entries - 2
    return next((str(by) for seq, by in closers if seq == last), "runtime") if verdict.summary.closed else None


def _counts(brief: BriefVerdict, verdict: Verdict) -> dict[str, int]:
    """What the record adds to the totals."""
    counts = brief.counts | {"records": 1, "with_outside": int(brief.exit_code == 3 and not brief.annex)}
    if brief.kind:
        counts[brief.kind] = 1
    if brief.observed and verdict.boundary and verdict.boundary.record == verdict.summary.session:
        counts |= brief.observed[1]
    return {name: min(count, _MOST) for name, count in counts.items() if count}


def _may_pass(failure: Failure) -> bool:
    """A file that could not be read may be read next time with no change to it."""
    return "[Errno " in failure.why or " is refused: " in failure.why
