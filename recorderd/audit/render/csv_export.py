"""Calls as CSV, in which an agent's text stays text."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from tempfile import SpooledTemporaryFile

from recorderd.audit.collection.totals import BriefVerdict, Totals
from recorderd.audit.render import sentences
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.verifier import verify_record
from recorderd_format import limits
from recorderd_format.lines import format_time
from recorderd_format.text import printable

_OF_RECORD = ("session", "record_intact", "labels")
_OF_CALL = ("seq", "time", "tool", "use_id", "subagent", "result", "duration_ms", "paths", "hosts", "datasets")
COLUMNS = (*_OF_RECORD, *_OF_CALL, "outside", "outside_what", "notes")


def calls_csv(records: Sequence[str], demands: Demands, totals: Totals) -> Iterator[str]:
    """The lines of the file. Each record's verdict is added to `totals`."""
    yield _line(COLUMNS)
    for record in records:
        with SpooledTemporaryFile(limits.MIB, "w+", encoding="utf-8", newline="") as rows:  # until the verdict is in

            def add(step: Step) -> None:
                if step.is_tool:
                    rows.write(_line(_cells(step)))

            verdict = verify_record(record, demands, totals.survey.storage, on_step=add)
            totals.add(BriefVerdict.of(verdict))
            summary = verdict.summary
            labels = " | ".join(sentences.label_words(summary.own_labels))
            lead = _line((summary.session, "yes" if verdict.ok else "NO", labels))
            rows.seek(0)
            yield from (f"{lead.rstrip()},{row}" for row in rows)


def _cells(step: Step) -> tuple[object, ...]:
    touched, took = step.touched or {}, step.took_ms
    return (
        step.seq,
        format_time(step.at_ms),
        step.tool,
        step.use_id or "",
        " ".join(step.agent or ()),
        step.result,
        "" if took is None else round(took),
        *(" | ".join(map(sentences.touched_name, touched.get(kind, ()))) for kind in ("paths", "hosts", "datasets")),
        "" if step.touched is None else "yes" if step.outside else "no",
        " | ".join(sentences.outside_words(step.outside or {})),
        " | ".join(sentences.marks(step)),
    )


def _line(cells: Iterable[object]) -> str:
    """Every text is quoted, since a spreadsheet may also split at `;`."""
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow([_text(c) if isinstance(c, str) else c for c in cells])
    return line.getvalue()


def _text(cell: str) -> str:
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA) else text


_FORMULA = tuple("=+-@＝＋－＠")
