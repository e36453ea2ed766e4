"""Where a journal meets its record: the values behind fingerprints, and the heads that vouch for its lines."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from recorderd.naming import base_session, record_session
from recorderd_format import names
from recorderd_format.canonical import canonical
from recorderd_format.errors import BadData
from recorderd_format.fingerprint import fingerprint, value_key
from recorderd_format.text import counted
from recorderd_journal import reported
from recorderd_journal.folder import REDACTED
from recorderd_journal.reading import Chain, Walk, find_run, run_id_of, trace_dir_of

StrPath = str | PathLike[str]
Line = Mapping[str, Any]


class Candidate(NamedTuple):
    value: Any
    redacted: bool  # a rule changed it, so it cannot be checked


def _fingerprints(key: bytes, value: object) -> tuple[str, str]:
    """Under the value's own key, and under the one key."""
    text = canonical(value)
    return fingerprint(value_key(key, text), text), fingerprint(key, text)


class JournalValues:
    """The content of one session, looked up by the lines of its record. `chain` is the journal's own verdict."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._groups: defaultdict[tuple[str, str, str], dict[bytes, Candidate]] = defaultdict(dict)
        self._by_fingerprint: dict[tuple[tuple[str, str, str], bytes], dict[str, Candidate]] = {}
        self._heads: list[tuple[int, str]] = []
        walk = Walk(path)
        for entry in walk:
            self._heads.append((walk.lines, walk.head))
            if entry.type in reported.KINDS:
                payload = entry.payload
                event, values = reported.recorded_as(entry.type, payload)
                for field, value in values.items():
                    text = canonical(value)
                    group = self._groups[_group(event, payload.get("id"), field)]
                    group[text] = Candidate(value, REDACTED.encode() in text)
        self.chain = walk.chain

    def candidates(self, line: Line, field: str) -> list[Candidate]:
        """What the journal holds that could be behind `line["fp"][field]`, or `line["fp_cwd"]` for the field `cwd`.

        A tool call with an id has one or two; any other event has the values of all its namesakes, in order.
        """
        return list(self._candidates(line, field)[1].values())

    def find(self, line: Line, field: str, key: bytes) -> tuple[str, Any]:
        """A verdict and a value, in constant time however long the session is. `key` is the fingerprint key.

        `checked`: the value has the line's fingerprint. `redacted`: none has, but a rule changed one, so it is not
        checkable. `mismatch`: none has, and none was redacted. `missing`: the journal has nothing for this field.
        With `redacted` and `mismatch` the value is the journal's if it is clear which one is meant, else None.
        """
        group, held = self._candidates(line, field)
        if (group, key) not in self._by_fingerprint:
            index = {fp: candidate for candidate in held.values() for fp in _fingerprints(key, candidate.value)}
            doubtful = [candidate for candidate in held.values() if candidate.redacted] or list(held.values())
            if doubtful:
                index[""] = doubtful[0] if len(doubtful) == 1 else Candidate(None, doubtful[0].redacted)
            self._by_fingerprint[group, key] = index
        index = self._by_fingerprint[group, key]
        expected = line.get("fp_cwd") if field == "cwd" else line.get("fp", {}).get(field)
        if not expected or not index:
            return "missing", None
        if expected in index:
            return "checked", index[expected].value
        return "redacted" if index[""].redacted else "mismatch", index[""].value

    def _candidates(self, line: Line, field: str) -> tuple[tuple[str, str, str], dict[bytes, Candidate]]:
        event, call = line.get("event", ""), line.get("tool", {}).get("use_id")
        group = _group(event, call, field)
        if field == "input" and group not in self._groups:  # hiveloom's results do not repeat the input
            group = _group(names.PRE_TOOL_USE, call, field)
        if (event, field) == (names.JOURNAL_HEAD, "event_fields") and group not in self._groups:
            run_id = run_id_of(self.path)
            heads = ({"run_id": run_id, "lines": lines, "head": head} for lines, head in self._heads)
            self._groups[group] = {canonical(head): Candidate(head, False) for head in heads}
        return group, self._groups.get(group, {})


def _group(event: str, call: object, field: str) -> tuple[str, str, str]:
    return ("", "", field) if field == "cwd" else (event, call if isinstance(call, str) else "", field)


def _run_id(session: str) -> str:
    """From a runtime's session id, or from a record's `session`."""
    base = base_session(session)
    return reported.HASHED_RUN + base[1:] if base.startswith("~") else reported.run_id_for(base)


def journal_values(journal_dir: StrPath, session_id: str) -> JournalValues:
    """Read the journal of a session, for `candidates(line, field)` and `find(line, field, key)`.

    `journal_dir` is a trace folder, a harness or the journal's file. `session_id` is the record's `session` as it
    stands, a successor's included. Raises `BadData` if there is no such journal.
    """
    if Path(journal_dir).is_file():
        return JournalValues(Path(journal_dir))
    run_id = _run_id(record_session(session_id) if "~" not in session_id else session_id)
    if not (path := find_run(run_id, trace_dir_of(journal_dir))):
        raise BadData(
            f"{journal_dir} holds no journal of the session {session_id}; it was not journaled, or was pruned"
        )
    return JournalValues(path)


@dataclass(frozen=True)
class Binding:
    """`vouched` of the journal's lines are as they were when the record took its latest matching head."""

    chain: Chain
    heads: int
    vouched: int
    unmatched: list[int]  # the seq of each `JournalHead` that names no part of this journal

    @property
    def ok(self) -> bool:
        return self.chain.ok and not self.unmatched

    def summary(self) -> str:
        if not self.unmatched:
            rest = self.chain.checked - self.vouched
            later = f"; nothing vouches for the {counted(rest, 'line')} after them" if rest > 0 else ""
            return f"the record vouches for the first {counted(self.vouched, 'line')}{later}"
        start = f"after line {self.vouched - 1} " if self.vouched else ""
        other_key = "" if self.vouched else ", or this is another fingerprint key"
        return (
            f"the JournalHead at seq {self.unmatched[0]} of the record fits no line: "
            f"{start}the journal was edited, cut or chained again{other_key}"
        )


def check_binding(journal: StrPath, record: Iterable[Line], key: bytes) -> Binding:
    """Find each `JournalHead` of a checked record in a journal. Raises `BadData` if the record has none for it."""
    heads: dict[str, int] = {}
    session = ""
    for line in record:
        session = line["session"]
        if line["event"] == names.JOURNAL_HEAD and (expected := line.get("fp", {}).get("event_fields")):
            heads.setdefault(expected, line["seq"])
    run_id = _run_id(session)
    if run_id not in (Path(journal).stem, run_id_of(journal)):
        raise BadData(f"that record is of the session {session}, and this journal is of the run {run_id_of(journal)}")
    if not heads:
        raise BadData("that record has no JournalHead, so it vouches for no journal; the first is made at a Stop")
    walk, count, vouched = Walk(journal), len(heads), 0
    for _ in walk:
        if heads and walk.chain.ok:
            for found in _fingerprints(key, {"run_id": run_id, "lines": walk.lines, "head": walk.head}):
                if heads.pop(found, None) is not None:
                    vouched = walk.lines
    return Binding(walk.chain, count, vouched, sorted(heads.values()))
