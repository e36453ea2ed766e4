"""The report: one HTML page that makes no request."""

import base64
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from recorderd.audit.collection.placement import Placement
from recorderd.audit.collection.totals import Totals
from recorderd.audit.disclosure.values import ShownValue
from recorderd.audit.render import boundary_sentences, pages, sentences
from recorderd.audit.render.observed_rows import ObservedRows
from recorderd.audit.render.timeline_chart import TimelineChart
from recorderd.audit.transcript.transcript import SessionJournal, Transcript
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.verdict import Verdict
from recorderd.version import __version__
from recorderd_format.admission import LISTS
from recorderd_format.exclusions import excluded_name
from recorderd_format.lines import format_time, now_ms

PAGE_ROWS = 100
Fork = tuple[tuple[str, str], int | None]  # an item of `Totals.forks`
_NAMES_SHOWN = 24  # of each kind, beside the admission; the table has them all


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
        journal: SessionJournal | None = None,
    ) -> None:
        self.verdict = verdict
        self.summary = verdict.summary
        self.observed = ObservedRows(placement, verdict, steps)
        self.chart = TimelineChart(steps, verdict, self.observed.outside_during)
        self.touched = list(self._touched(steps))
        self.tools = Counter(sentences.title(step) for step in steps if step.is_tool)
        self.forks: list[Fork] = []  # with other records
        self.transcript: Transcript | None = None
        self._steps = steps
        self._journal = journal
        self._values = values

    @property
    def failed(self) -> bool:
        return not self.verdict.ok or bool(self.forks)

    @property
    def failing_line(self) -> int | None:
        lines = [failure.line for failure in self.verdict.failures[:1]] + [line for _, line in self.forks]
        return next((line for line in lines if line is not None), None)

    @property
    def state(self) -> tuple[str, str]:
        """Its tone, and a word or two."""
        if self.failed:
            return "bad", "contradicted" if self.verdict.ok else "FAILED"
        lacks = ["outside"] * bool(self.verdict.exit_code) + sentences.shortcomings(self.verdict)
        return ("warn", ", ".join(lacks)) if lacks else ("good", "intact")

    def read_journal(self) -> None:
        """Once `forks` is known, since a contradicted record proves nothing."""
        if self._journal:
            self.transcript = Transcript(self.verdict, self._steps, self._journal, contradicted=self.failed)
            self.window = self.transcript.window(observed=self.observed.between, unlisted=self.observed.left_out)

    def rank(self) -> tuple[bool, bool, bool]:
        """The worst come first."""
        return not self.failed, not self.verdict.exit_code, self.state[0] == "good"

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
        failed_at, failed = self.failing_line, self.failed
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
                [value.unproven() if failed else value for value in self._values.get(step.seq, ())],
                _listed(name for touched in (step.touched or {}).values() for name in touched),
            )
            yield from self._observed_rows(step)

    def _observed_rows(self, step: Step) -> Iterator[tuple[Any, ...]]:
        for placed in self.observed.shown.get(step.seq, ()):
            seen, here = placed.as_json(), placed.session == self.summary.session
            action, marks = boundary_sentences.action(seen), boundary_sentences.place(placed, in_timeline=here)
            style = "observed" + " under" * bool(placed.call and here) + " outside" * seen["outside"]
            beyond, inside = ([action], "") if seen["outside"] else ((), action)
            named = _listed(seen.get(name) for name in ("path", "host", "address"))
            yield style, "", seen["t"][11:19], "Observed", None, "", "", beyond, inside, marks, (), named
        if more := self.observed.left_out[step.seq]:
            rest = f"and {more:,} more, which recorderd show lists"
            yield "observed under", "", "", "Observed", None, "", "", (), rest, (), (), ""


def complete(sections: list[RecordSection], totals: Totals) -> list[str]:
    """Call it once every record is checked. Returns the faults of the sections' journals."""
    forks = defaultdict[str, list[Fork]](list)
    for fork in totals.forks.items():
        for file in fork[0]:
            forks[file].append(fork)
    faults = []
    for section in sections:
        section.forks = forks[section.verdict.file]
        section.read_journal()
        lead = f"{section.summary.session}: " * (len(sections) > 1)
        faults += [lead + fault for fault in (section.transcript.faults if section.transcript is not None else ())]
    return faults


def render(
    sections: list[RecordSection],
    totals: Totals,
    faults: list[str],
    unknown: list[str],
    demands: Demands,
    command: str,
    selection: str = "",
) -> Iterator[str]:
    """`faults` are those of disclosures and journals, and `unknown` is what was not checked of a folder as a whole.

    `selection` says which records were left out. The page's policy lets no script or style run but its own.
    """
    environment, with_content = pages.environment(), any(section.transcript is not None for section in sections)
    parts = ("report", "transcript") if with_content else ("report",)
    script, style = (
        "".join(pages.TEMPLATES.get_source(environment, f"{part}.{suffix}")[0] for part in parts)
        for suffix in ("js", "css")
    )
    return environment.get_template("report.html").generate(
        sections=sorted(sections, key=RecordSection.rank),
        totals=totals,
        with_content=with_content,
        faults=faults,
        unknown=unknown,
        demands=demands,
        command=command,
        selection=selection,
        page_rows=PAGE_ROWS,
        made=f"{pages.moment(now_ms())} by recorderd {__version__}",
        script=Markup(script),
        style=Markup(style),
        allow=_allowed,
    )


def _listed(touched: Iterable[str | None]) -> str:
    """For the filter by exact path or host."""
    found = [name for name in touched if name]
    return json.dumps(found, separators=(",", ":")) if found else ""


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
