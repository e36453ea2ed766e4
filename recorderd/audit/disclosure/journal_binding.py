"""Where a journal meets its record: the values behind fingerprints, and the heads that vouch for its lines."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from recorderd.audit.disclosure import conversation_values
from recorderd.audit.disclosure.document import fingerprint_keys
from recorderd.audit.disclosure.pruned_journals import PrunedJournals
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.linked import LinkedVerifier
from recorderd.audit.verify.reading import read_lines
from recorderd.audit.verify.storage import FOLDERS, Storage
from recorderd.audit.verify.verifier import verify_record
from recorderd.datadir.record_names import base_session, record_session
from recorderd_format import names
from recorderd_format.canonical import canonical
from recorderd_format.errors import BadData
from recorderd_format.fingerprint import fingerprint, value_key
from recorderd_format.lines import parse_time
from recorderd_format.successions import RecorderIdentity
from recorderd_format.text import counted
from recorderd_journal import hook_events
from recorderd_journal.fold import FOLDED
from recorderd_journal.folder import REDACTED, StrPath
from recorderd_journal.layout import find_run, trace_dir_of
from recorderd_journal.providers.codec import is_objects
from recorderd_journal.providers.results import tool_inputs
from recorderd_journal.reader import Chain, JournalReader, run_id_of
from recorderd_journal.snapshots import events as snapshot_events

Line = Mapping[str, Any]

_ISSUED = "issued"  # no line's event: a runtime may change an input, so another value here is no mismatch

_HASHED = re.compile(hook_events.HASHED_RUN + "[0-9a-f]{32}")


class JournalValue(NamedTuple):
    value: Any
    redacted: bool  # a rule changed it, so it cannot be checked


def fingerprints_of(key: bytes, value: object) -> tuple[str, str]:
    """Under the value's own key, and under the one key."""
    text = canonical(value)
    return fingerprint(value_key(key, text), text), fingerprint(key, text)


class JournalValues:
    """The content of one session, looked up by the lines of its record. `chain` is the journal's own verdict."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._groups: defaultdict[tuple[str, str, str], dict[bytes, JournalValue]] = defaultdict(dict)
        self._by_fingerprint: dict[tuple[tuple[str, str, str], bytes], dict[str, JournalValue]] = {}
        self._heads: list[tuple[int, str]] = []
        reader = JournalReader(path)
        for entry in reader:
            self._heads.append((reader.lines, reader.head))
            if entry.type in hook_events.KINDS:
                payload = entry.payload
                event, values = hook_events.recorded_as(entry.type, payload)
                if isinstance(lineage := payload.get("lineage"), dict):
                    fork = hook_events.fork_statement(lineage)
                    self._groups[_group(names.JOURNAL_FORK, "", "event_fields")][canonical(fork)] = JournalValue(
                        fork, False
                    )
                tags = payload["fp"] if isinstance(payload.get("fp"), dict) else {}
                for field, value in values.items():
                    text = canonical(value)
                    group = self._groups[_group(event, payload.get("id") or tags.get(field), field)]
                    group[text] = JournalValue(value, REDACTED.encode() in text)
            elif entry.type == snapshot_events.SNAPSHOT:
                for event, value in snapshot_events.statements(entry.payload):
                    self._groups[_group(event, "", "event_fields")][canonical(value)] = JournalValue(value, False)
        self.chain = reader.chain
        self._in_conversation: dict[bytes, dict[str, Any]] = {}  # by key, and then by fingerprint

    @cached_property
    def _pruned(self) -> PrunedJournals:
        return PrunedJournals(self.path)

    @cached_property
    def _issued(self) -> dict[str, dict[bytes, JournalValue]]:
        """Tool calls' inputs as the model gave them, by id. All that a journal without hook events has."""
        issued: defaultdict[str, dict[bytes, JournalValue]] = defaultdict(dict)
        for entry in JournalReader(self.path):
            if entry.type in FOLDED:
                payload = entry.payload
                messages = payload.get("messages") or [payload.get("message")]
                for call, value in tool_inputs(messages) if is_objects(messages) else ():
                    text = canonical(value)
                    issued[call][text] = JournalValue(value, REDACTED.encode() in text)
        return issued

    def find(self, line: Line, field: str, key: bytes) -> tuple[str, Any]:
        """A verdict and a value for `line["fp"][field]`, or for `line["fp_cwd"]` as the field `cwd`, in constant time.

        `checked`: the value has the line's fingerprint. `redacted`: none has, but a rule changed one, so it is not
        checkable. `mismatch`: the journal holds this very event, with another value. `missing`: it may not hold it.
        With `redacted` and `mismatch` the value is the journal's if it is clear which one is meant, else None.
        """
        group, held = self._candidates(line, field)
        if (group, key) not in self._by_fingerprint:
            index = {fp: candidate for candidate in held.values() for fp in fingerprints_of(key, candidate.value)}
            doubtful = [candidate for candidate in held.values() if candidate.redacted] or list(held.values())
            if doubtful:
                index[""] = doubtful[0] if len(doubtful) == 1 else JournalValue(None, doubtful[0].redacted)
            self._by_fingerprint[group, key] = index
        index = self._by_fingerprint[group, key]
        expected = line.get("fp_cwd") if field == "cwd" else line.get("fp", {}).get(field)
        if expected and expected not in index and field in conversation_values.FIELDS:
            if (not index or group[0] == _ISSUED) and expected in (known := self._conversation(key)):
                return "checked", known[expected]
        if not expected or not index:
            return "missing", None
        if expected in index:
            return "checked", index[expected].value
        if 0 < line.get("at_ms", 0) <= self._pruned.until_ms:
            return "missing", None
        if index[""].redacted:
            return "redacted", index[""].value
        # With neither id nor tag, an event that never reached the journal looks just like one that was edited. But an
        # edit breaks the chain, or else the next `JournalHead`.
        is_this_event = group[0] == line.get("event") and (group[1] or group[0] == names.JOURNAL_HEAD)
        return ("mismatch", index[""].value) if is_this_event or not self.chain.ok else ("missing", None)

    def _conversation(self, key: bytes) -> dict[str, Any]:
        if key not in self._in_conversation:
            values = conversation_values.candidates(self.path)
            self._in_conversation[key] = {found: value for value in values for found in fingerprints_of(key, value)}
        return self._in_conversation[key]

    def _candidates(self, line: Line, field: str) -> tuple[tuple[str, str, str], dict[bytes, JournalValue]]:
        event, call = line.get("event", ""), line.get("tool", {}).get("use_id")
        group = _group(event, call or hook_events.tag(line.get("fp", {}).get(field, "")), field)
        if not call and group not in self._groups:  # a run's input has no tag, nor has anything of hiveloom's
            group = _group(event, "", field)
        if field == "input" and group not in self._groups:  # hiveloom's results do not repeat the input
            group = _group(names.PRE_TOOL_USE, call, field)
        if field == "input" and group not in self._groups:
            call = call if call in self._issued else ""
            return _group(_ISSUED, call, field), self._issued.get(call, {})
        if (event, field) == (names.JOURNAL_HEAD, "event_fields") and group not in self._groups:
            run_id = run_id_of(self.path)
            heads = ({"run_id": run_id, "lines": lines, "head": head} for lines, head in self._heads)
            self._groups[group] = {canonical(head): JournalValue(head, False) for head in (*heads, *self._pruned.heads)}
        return group, self._groups.get(group, {})


def _group(event: str, call: object, field: str) -> tuple[str, str, str]:
    return ("", "", field) if field == "cwd" else (event, call if isinstance(call, str) else "", field)


def run_id_of_session(session: str) -> str:
    """From a runtime's session id, or from a record's `session`."""
    base = base_session(session)
    return hook_events.HASHED_RUN + base[1:] if base.startswith("~") else hook_events.run_id_for(base)


def session_of(run_id: str) -> str:
    """The `session` of a run's first record, or the start of it."""
    return "~" + run_id.removeprefix(hook_events.HASHED_RUN) if _HASHED.fullmatch(run_id) else run_id


def journal_values(journal_dir: StrPath, session_id: str) -> JournalValues:
    """Read the journal of a session, for `find(line, field, key)`."""
    return JournalValues(journal_of(journal_dir, session_id))


def journal_of(journal_dir: StrPath, session_id: str) -> Path:
    """The file of a session's journal.

    `journal_dir` is a trace folder, a harness or the journal's file. `session_id` is the record's `session` as it
    stands, a successor's included. Raises `BadData` if there is no such journal.
    """
    if Path(journal_dir).is_file():
        return Path(journal_dir)
    run_id = run_id_of_session(record_session(session_id) if "~" not in session_id else session_id)
    if not (path := find_run(run_id, trace_dir_of(journal_dir))):
        raise BadData(
            f"{journal_dir} holds no journal of the session {session_id}; it was not journaled, or was pruned"
        )
    return path


class NoHead(BadData):
    """The record is sound, and has no head of this journal."""


class JournalBinding(NamedTuple):
    """`chain` is broken too where the record disagrees. The first `vouched` lines are as the record saw them."""

    chain: Chain
    heads: int
    vouched: int
    unmatched: list[int]  # the seq of each `JournalHead` that fits no line
    pruned: int = 0  # how many of the `heads` are of a journal that was pruned before this one began

    def summary(self) -> str:
        rest = self.chain.checked - self.vouched
        later = f"; nothing vouches for the {counted(rest, 'line')} after them" if rest > 0 else ""
        earlier = f"; the session's earlier journal, with {counted(self.pruned, 'head')}, was pruned" * bool(
            self.pruned
        )
        return f"the record vouches for the first {counted(self.vouched, 'line')}{later}{earlier}"


def check_session_binding(
    journal: Path, records: Sequence[str], keys: Sequence[RecorderIdentity], key_file: Path | None, storage: Storage
) -> JournalBinding:
    """`check_binding` for all records of a session, of which any one can show that the journal was changed."""
    found, refusals = [], []
    for record in records:
        try:
            found.append(check_binding(journal, record, keys, key_file, storage))
        except NoHead as refusal:
            refusals.append(refusal)
    if not found:
        raise refusals[-1]
    broken = [binding for binding in found if not binding.chain.ok]
    telling = max(broken or found, key=lambda binding: binding.vouched)
    return telling._replace(heads=sum(one.heads for one in found), pruned=sum(one.pruned for one in found))


def check_binding(
    journal: Path,
    record: StrPath,
    keys: Sequence[RecorderIdentity] = (),
    key_file: Path | None = None,
    storage: Storage = FOLDERS,
) -> JournalBinding:
    """Check a record, and find each of its `JournalHead`s in a journal. Raises `BadData` if it cannot vouch for one."""
    verdict = verify_record(str(record), Demands(keys=keys), storage)
    if verdict.exit_code == 1 and (failure := verdict.first_failure):
        raise BadData(f"{record} fails at {failure.gate}, so it vouches for nothing: {failure.why}")
    lines = read_lines(str(record), storage)
    opening = next(lines)
    is_boundary = opening["session"].startswith(names.BOUNDARY_PREFIX)
    run_id = (run_id_of(journal) or journal.stem) if is_boundary else run_id_of_session(opening["session"])
    if run_id not in (journal.stem, run_id_of(journal)):
        raise BadData(f"{record} is of the session {opening['session']}, and the journal of {run_id_of(journal)}")
    heads: dict[str, Line] = {}
    for line in lines:
        if line["event"] == names.JOURNAL_HEAD and (expected := line.get("fp", {}).get("event_fields")):
            if not is_boundary or line.get("labels", {}).get(names.JOURNAL_RUN) == run_id:
                heads.setdefault(expected, {"seq": line["seq"], "t": line["t"]})
    if not heads:
        if is_boundary:
            raise NoHead(f"{record} has no JournalHead for the journal of {run_id}")
        if {names.SANDBOX_ID, names.BOUNDARY} <= verdict.summary.labels.keys():  # its gateway's heads are there
            boundary = LinkedVerifier(Demands(keys=keys), storage).verify(str(record)).boundary
            if boundary and boundary.gateway:
                return check_binding(journal, boundary.files[-1], keys, key_file, storage)
        raise NoHead(f"{record} has no JournalHead, so it vouches for no journal; the first is made at a Stop")
    owners_keys = fingerprint_keys(str(record), key_file, None, storage)

    reader, count, vouched = JournalReader(journal), len(heads), 0
    for _ in reader:
        if heads and reader.chain.ok:
            head = {"run_id": run_id, "lines": reader.lines, "head": reader.head}
            for found in (found for key in owners_keys for found in fingerprints_of(key, head)):
                if heads.pop(found, None) is not None:
                    vouched = reader.lines
    chain, pruned = reader.chain, of_pruned_journals(heads, journal, owners_keys)
    if len(pruned) == count and chain.ok:
        raise NoHead(
            f"every JournalHead of {record} is of a journal that was pruned, so it does not vouch for this later one; "
            "the next is made at a Stop, in the session's latest record"
        )
    unmatched = sorted(line["seq"] for expected, line in heads.items() if expected not in pruned)
    if unmatched and chain.ok:
        chain.ok, chain.broken_at, chain.checked = False, vouched, vouched
        chain.reason = (
            f"the JournalHead at seq {unmatched[0]} of the record fits no line: here or later the journal was "
            f"edited, cut or chained again{'' if vouched else ', or the fingerprint key is another'}"
        )
    return JournalBinding(chain, count, vouched, unmatched, len(pruned))


def of_pruned_journals(heads: Mapping[str, Line], journal: Path, keys: Sequence[bytes]) -> set[str]:
    """By its time, or by its value: a head that waited in the spool may be recorded after the pruning."""
    if not heads:
        return set()
    pruned = PrunedJournals(journal)
    known = {found for head in pruned.heads for key in keys for found in fingerprints_of(key, head)}
    return {
        expected for expected, line in heads.items() if expected in known or parse_time(line["t"]) <= pruned.until_ms
    }
