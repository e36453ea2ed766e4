"""The report: one HTML page that makes no request."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from recorderd.audit.collection.placement import Placement
from recorderd.audit.collection.totals import Totals
from recorderd.audit.disclosure.values import ShownValue
from recorderd.audit.render import boundary_sentences, overview, sentences
from recorderd.audit.render.observed_rows import ObservedRows
from recorderd.audit.render.timeline_chart import WIDTH, TimelineChart
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import Gate
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.verdict import Verdict
from recorderd.version import __version__
from recorderd_format.admission import LISTS
from recorderd_format.exclusions import excluded_name
from recorderd_format.lines import format_time, now_ms
from recorderd_format.text import counted, printable

PAGE_ROWS = 100
_FLAG = re.compile(r"(--[a-z-]+)")
_NAMES_SHOWN = 24  # of each kind, beside the admission; the table has them all
_GATES = {
    Gate.FORMAT: "The file is a record of one session",
    Gate.KEY_PIN: "Every line names the one key",
    Gate.CHAIN_ORDER: "No line was removed, added or moved",
    Gate.ENTRY_HASH: "No line was edited",
    Gate.SIGNATURE: "The recorder signed every line",
    Gate.PQ_SIGNATURE: "Post-quantum signatures",
    Gate.SEAL: "The seals fit the lines before them",
    Gate.ADMISSION: "Calls are rightly marked inside or outside",
    Gate.WITNESS: "Witnesses saw these very lines",
    Gate.TIMESTAMP: "An authority dated these very lines",
    Gate.BOUNDARY: "The boundary record and its sessions are all here",
}


class ScopeRow(NamedTuple):
    """One of an admission's lists, beside what the calls named."""

    kind: str
    admitted: list[str]
    names: list[tuple[str, int, bool]]  # each with its count, and whether it was outside
    more: int


class RecordSection:
    """What the page says of one record."""

    def __init__(
        self,
        verdict: Verdict,
        steps: Sequence[Step],
        values: dict[int, list[ShownValue]],
        placement: Placement | None = None,
    ) -> None:
        self.verdict = verdict
        self.summary = verdict.summary
        self.observed = ObservedRows(placement, verdict, steps)
        self.chart = TimelineChart(steps, verdict, self.observed.outside_during)
        self.touched = list(self._touched(steps))
        self._steps = steps
        self._values = values

    def _touched(self, steps: Sequence[Step]) -> Iterator[ScopeRow]:
        admitted = (self.summary.admission or {}).get("scope")
        counts: dict[str, Counter[str]] = {kind: Counter() for kind in LISTS}
        outside: set[tuple[str, str]] = set()
        for call in (step for step in steps if step.is_call):
            for kind, entries in (*(call.touched or {}).items(), ("tools", [call.tool])):
                for name in entries if kind in counts else ():
                    counts[kind][name] += 1
            for kind, beyond in (call.outside or {}).items():
                if isinstance(beyond, list):
                    outside.update((kind, name) for name in beyond)
                elif beyond:
                    outside.add(("tools", call.tool))
        for kind, patterns in admitted.items() if isinstance(admitted, dict) else ():
            excluded = set(map(excluded_name, counts[kind]))  # each is listed once, by its reserved entry
            named = [(name, n) for name, n in counts[kind].most_common() if name not in excluded]
            seen = [(sentences.touched_name(name), n, (kind, name) in outside) for name, n in named]
            seen.sort(key=lambda entry: not entry[2])
            yield ScopeRow(kind, patterns, seen[:_NAMES_SHOWN], max(0, len(seen) - _NAMES_SHOWN))

    def rows(self) -> Iterator[tuple[Any, ...]]:
        failed_at = self.verdict.first_failure and self.verdict.first_failure.line
        for step in self._steps:
            if self.verdict.is_boundary and step.is_call:
                yield from self._observed_rows(step)
                continue
            marks, took = sentences.marks(step), step.took_ms if step.is_tool else None
            result = step.result if step.is_tool else ""
            fails = failed_at is not None and any(line.seq == failed_at for line in step.lines())
            yield (
                "broken" if fails else "outside" if step.outside else "",
                f"{step.seq}, {step.outcome.seq}" if step.outcome else step.seq,
                format_time(step.at_ms)[11:19],
                sentences.title(step),
                step.agent and (step.agent[1] or step.agent[0] or "unnamed"),
                result,
                "" if took is None else sentences.duration(took),
                sentences.outside_words(step.outside) if step.outside else (),
                ", ".join(sentences.inside_names(step)),
                ["the check fails here", *marks] if fails else marks,
                self._values.get(step.seq, ()),
            )
            yield from self._observed_rows(step)

    def _observed_rows(self, step: Step) -> Iterator[tuple[Any, ...]]:
        for placed in self.observed.shown.get(step.seq, ()):
            seen, here = placed.as_json(), placed.session == self.summary.session
            action, marks = boundary_sentences.action(seen), boundary_sentences.place(placed, in_timeline=here)
            style = "observed" + " under" * bool(placed.call and here) + " outside" * seen["outside"]
            beyond, inside = ([action], "") if seen["outside"] else ((), action)
            yield style, "", seen["t"][11:19], "Observed", None, "", "", beyond, inside, marks, ()
        if more := self.observed.left_out[step.seq]:
            rest = f"and {more:,} more, which recorderd show lists"
            yield "observed under", "", "", "Observed", None, "", "", (), rest, (), ()


def render(
    sections: list[RecordSection], totals: Totals, faults: list[str], unknown: list[str], demands: Demands, command: str
) -> Iterator[str]:
    """`faults` are those of disclosures, and `unknown` is what was not checked of a folder as a whole.

    The page's policy lets no script or style run but its own.
    """
    script, style, template = (
        (files("recorderd.audit.render") / "templates" / name).read_text("utf-8")
        for name in ("report.js", "report.css", "report.html")
    )
    environment = jinja2.Environment(
        autoescape=True, finalize=_as_text, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "counted": counted,
        "number": "{:,}".format,
        "moment": _moment,
        "flags": _FLAG.split,
        "labels": sentences.label_words,
    }
    return environment.from_string(template).generate(
        sections=sections,
        totals=totals,
        faults=faults,
        unknown=unknown,
        demands=demands,
        command=command,
        words=sentences,
        overview=overview,
        boundary_words=boundary_sentences,
        gates=_GATES,
        width=WIDTH,
        page_rows=PAGE_ROWS,
        made=f"{_moment(now_ms())} by recorderd {__version__}",
        script=Markup(script),
        style=Markup(style),
        allow=_allowed,
    )


def _as_text(value: object) -> object:
    return printable(value) if type(value) is str else value


def _moment(ms: int) -> str:
    return f"{format_time(ms)[:19].replace('T', ' ')} UTC"


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
