"""What a boundary record says was seen, and who was watching."""

from collections import Counter
from contextlib import suppress
from typing import Any, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from recorderd.audit.verify.relayed import Relayed
from recorderd.audit.verify.summary import CappedList
from recorderd.audit.verify.timeline import Step
from recorderd_format import limits, names
from recorderd_format.admission import read_policy
from recorderd_format.boundary import section_of
from recorderd_format.boundary_lines import Recorded, observations_in
from recorderd_format.errors import BadData
from recorderd_format.lines import format_time
from recorderd_format.observations import COVERAGE, Observation, Unseen

RUN_CLOSERS = ("run", "sandbox")  # the values of `closed_by` which say that the run or sandbox is over
_TEXT_LABELS = (names.BY, names.PROTECTED, names.UNSEEN, names.PROGRAM)


class Observed(Struct):
    """Of a boundary record together with its successors."""

    record: str  # its session id
    of: str = "run"  # or "sandbox"
    key: str | None = None  # of its recorder, since two may use one id
    files: list[str] = []
    section: dict[str, list[str]] | None = None  # the policy's, as it was signed
    sessions: dict[str, bool] = {}  # those that it names, and whether each lies beside it
    sensors: dict[str, list[str]] = {}  # with the kinds that each covered
    blind: list[str] = []  # those of them that never got past a launcher's set-up
    count: int = 0
    outside_count: int = 0
    outside: CappedList[dict[str, Any]] = field(default_factory=CappedList)
    accepted: list[str] = []  # unreadable programs that ran, and that the policy accepts
    unseen: Counter[str] = field(default_factory=Counter)  # by reason, of what counts as outside
    unlisted: int = 0  # inside, and only counted, past the quota
    ended_ms: int | None = None  # when the run or sandbox was closed
    closed: bool = False  # it was, and the record ends with a SessionEnd and a Seal
    witnessed: bool = False  # to its last line
    remembered: bool = False
    excused: bool = False  # some line is in time only because of an accepted outage
    gateway: Relayed | None = None
    journal_heads: dict[str, str] = {}  # the fingerprint of the last head of each of its gateway's journals, by run id

    def add(self, session: str, step: Step) -> None:
        labels = step.labels or {}
        if step.is_call:
            self._add_line(session, step)
        elif step.event == names.ADMISSION:
            self.section = self.section or signed_section(labels)
        elif step.event == names.SESSION_OPENED:
            self.sessions[str(labels.get(names.SESSION))] = False
        elif step.event == names.SENSOR_STARTED and len(self.sensors) < limits.LISTED:
            name, kinds = str(labels.get(names.SENSOR)), str(labels.get(names.KINDS)).split()
            kinds += self.sensors.get(name, ())
            self.sensors[name] = [kind for kind in (*COVERAGE, names.MODELS) if kind in kinds]
        elif step.event == names.JOURNAL_HEAD and step.fp and "event_fields" in step.fp:
            self.journal_heads[str(labels.get(names.JOURNAL_RUN))] = step.fp["event_fields"]
        elif step.event == names.SESSION_END and labels.get(names.CLOSED_BY) in RUN_CLOSERS:
            self.ended_ms = step.at_ms

    def _add_line(self, session: str, step: Step) -> None:
        if not step.outside and names.UNSEEN not in (step.labels or ()):
            self.count += sum(map(len, (step.touched or {}).values()))
            return
        for found in recorded_in(step):
            seen = found.observation
            if seen.unseen == "launcher":
                sensor = (step.labels or {}).get(names.SENSOR)
                self.blind = [name for name in self.sensors if name in self.blind or sensor in (name, None)]
            self.count += found.times
            if found.outside:
                self.outside_count += found.times
                self.outside.add({"record": session, "seq": step.seq, **as_json(found)})
                if seen.unseen in get_args(Unseen):
                    self.unseen[str(seen.unseen)] += found.times
            elif seen.unseen == "quota":
                self.unlisted += found.times
            elif seen.path and seen.path not in self.accepted and len(self.accepted) < limits.LISTED:
                self.accepted.append(seen.path)

    @property
    def unreported(self) -> int:
        return self.gateway.unreported.count if self.gateway else 0

    @property
    def has_section(self) -> bool:
        """Whether the policy asks for observation. If not, the record is for the gateway alone."""
        return bool(self.section and self.section["kinds"])

    @property
    def covered(self) -> list[str]:
        seeing = [kinds for sensor, kinds in self.sensors.items() if sensor not in self.blind]
        return [kind for kind in COVERAGE if any(kind in kinds for kinds in seeing)]

    @property
    def uncovered(self) -> list[str]:
        """The kinds that the policy asks for, and that nobody covered."""
        asked = self.section["kinds"] if self.section else COVERAGE
        return [kind for kind in asked if kind not in self.covered]

    def as_json(self) -> dict[str, Any]:
        return {
            "record": self.record,
            "of": self.of,
            "files": self.files,
            "closed": self.closed,
            "sessions": list(self.sessions),
            "sensors": self.sensors,
            "kinds_covered": self.covered,
            "kinds_uncovered": [kind for kind in COVERAGE if kind not in self.covered],
            "section": self.section,
            "accepted_unreadable": self.accepted,
            "observations": self.count,
            "observations_outside": self.outside_count,
            "outside_admission": self.outside.first,
            "gateway": self.gateway and self.gateway.as_json(),
        }


def signed_section(labels: dict[str, Any]) -> dict[str, list[str]] | None:
    """From the labels of a boundary record's Admission."""
    with suppress(BadData):
        return section_of(read_policy(f'{{"boundary":{labels.get(names.BOUNDARY_SECTION)}}}'.encode(errors="replace")))
    return None


def recorded_in(step: Step) -> list[Recorded]:
    """The observations of a boundary record's line, none of them dated after it."""
    labels = {name: str(value) if name in _TEXT_LABELS else value for name, value in (step.labels or {}).items()}
    scope = {"touched": step.touched or {}, "outside": step.outside or {}}
    found = observations_in({"labels": labels, "scope": scope, "tool": {"name": step.tool}})
    if step.outside and not found:  # the line is outside for any other checker too
        found = [Recorded(Observation("read", unseen="malformed"), outside=True)]
    return [
        one
        if 0 < one.observation.at_ms <= step.at_ms
        else one._replace(observation=replace(one.observation, at_ms=step.at_ms))
        for one in found
    ]


def as_json(found: Recorded) -> dict[str, Any]:
    seen = found.observation
    named = {name: getattr(seen, name) for name in ("path", "host", "address", "port", "protected", "unseen")}
    fields = {"t": format_time(seen.at_ms), "kind": seen.kind, "by": seen.by, "times": found.times}
    return fields | {name: value for name, value in named.items() if value is not None}
