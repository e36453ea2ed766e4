"""Calls and observations as CSV, in which an agent's text stays text."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from tempfile import SpooledTemporaryFile

from recorderd.audit.collection.placement import Placed, Placement
from recorderd.audit.collection.totals import BriefVerdict, Totals
from recorderd.audit.render import boundary_sentences, sentences
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.linked import LinkedVerifier
from recorderd.audit.verify.summary import label_text
from recorderd.audit.verify.timeline import Step
from recorderd_format import limits
from recorderd_format.lines import format_time
from recorderd_format.observations import tool_of
from recorderd_format.progress import with_progress
from recorderd_format.signing import key_id
from recorderd_format.text import printable

_OF_RECORD = ("session", "record_intact", "labels")
_OF_CALL = ("seq", "time", "tool", "use_id", "subagent", "result", "duration_ms", "paths", "hosts", "datasets")
COLUMNS = (*_OF_RECORD, *_OF_CALL, "outside", "outside_what", "notes", "recorder", "recorder_host")


def calls_csv(records: Sequence[str], demands: Demands, totals: Totals) -> Iterator[str]:
    """The lines of the file. Each record's verdict is added to `totals`.

    A run's observations follow the first of its records.
    """
    yield _line(COLUMNS)
    verifier, observed = LinkedVerifier(demands, totals.survey.storage), set[object]()
    for record in with_progress(records, len(records), "Exporting"):
        with SpooledTemporaryFile(limits.MIB, "w+", encoding="utf-8", newline="") as rows:  # until the verdict is in

            def add(step: Step) -> None:
                if step.is_tool:
                    rows.write(_line(_cells(step)))

            verdict = verifier.verify(record, on_step=add)
            totals.add(BriefVerdict.of(verdict))
            summary = verdict.summary
            labels = " | ".join(sentences.label_words(summary.own_labels))
            lead = _line((summary.session, "yes" if verdict.ok else "NO", labels))
            recorder = (
                key_id(summary.public_key) if summary.public_key else "",
                label_text(summary.own_labels.get("host", "")),
            )
            tail = _line(recorder)
            rows.seek(0)
            yield from (f"{lead.rstrip()},{row.rstrip()},{tail}" for row in rows if not verdict.is_boundary)
        if verdict.boundary and (verdict.boundary.key, boundary := verdict.boundary.record) not in observed:
            observed.add((verdict.boundary.key, boundary))
            with closing(Placement(record, boundary, totals.survey.storage)) as placement:
                for placed in placement:
                    of_record = placed.session or boundary, "yes" if verdict.ok else "NO", labels
                    yield _line((*of_record, *_observed_cells(placed), *recorder))


def _observed_cells(placed: Placed) -> tuple[object, ...]:
    """`seq` and `use_id` are those of the call that was open."""
    seen, outside, _ = placed.recorded
    call, hosts = placed.call, " | ".join(filter(None, (seen.host, seen.address)))
    action = boundary_sentences.action(placed.as_json())
    notes = [action] * (not outside) + boundary_sentences.place(placed, in_timeline=True)
    return (
        *(call.seq if call else "", format_time(seen.at_ms), tool_of(seen.kind), (call and call.use_id) or ""),
        *("", "not seen" if seen.unseen else "observed", "", seen.path or "", hosts, ""),
        *("yes" if outside else "no", action * outside, " | ".join([*notes, f"line {placed.seq} of {placed.record}"])),
    )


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
