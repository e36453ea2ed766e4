"""Reads the content of a transcript's rows from the journal, and finds what proves each piece."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

from recorderd.audit.transcript.entries import Block, Proof, TranscriptEntry
from recorderd.audit.transcript.file_changes import changes_between
from recorderd.audit.transcript.journal_lines import JournalLines
from recorderd.audit.transcript.journal_map import MESSAGE_DISPLAY, JournalMap, Mark
from recorderd.audit.transcript.messages import messages_in, users_text
from recorderd.audit.transcript.outline import Row
from recorderd.audit.transcript.shapes import listed, mapping, text
from recorderd.audit.transcript.tool_blocks import input_blocks, members, result_blocks, shown, subject_of
from recorderd.audit.verify.timeline import Step
from recorderd_format.canonical import canonical
from recorderd_format.errors import BadData, RecorderdError
from recorderd_format.fingerprint import key_that_proves
from recorderd_format.text import counted
from recorderd_journal import hook_events
from recorderd_journal.folder import REDACTED
from recorderd_journal.index.coerce import integer
from recorderd_journal.providers.results import tool_inputs, tool_results
from recorderd_journal.snapshots.events import EDITORS
from recorderd_journal.snapshots.history import Snapshot, snapshot_of

_MISMATCH = Block("error", "", "", Proof.MISMATCH)
_TOLD = "the model was told"
_ENVELOPE = ("agent_id", "agent_type", "timestamp", "effort", "context_window", "turn_id", "phase", "turn")


class Value(NamedTuple):
    value: Any
    proof: Proof


class Contents:
    def __init__(self, lines: JournalLines, journal: JournalMap, *, trusted: bool) -> None:
        """`trusted` says that the record passes its check."""
        self._lines, self._journal, self._trusted = lines, journal, trusted
        self.mismatches: dict[str, None] = {}  # among what has been read

    def fill(self, entry: TranscriptEntry, row: Row) -> None:
        if row.kind == "call":
            self._fill_call(entry, row)
        elif row.step and row.step.event == MESSAGE_DISPLAY:
            pieces = [value for part in row.parts for value in self._values(*part).values()]
            entry.blocks = [Block("markdown", "", text(mapping(one.value).get("delta")), one.proof) for one in pieces]
            entry.title = "API error" if row.kind == "error" else ""
            if (proof := entry.proof) is not None:
                said = "".join(block.text for block in entry.blocks)
                entry.blocks = [_MISMATCH if proof is Proof.MISMATCH else Block("markdown", "", said, proof)]
        else:
            for line, mark in row.parts:
                if mark.kind in hook_events.KINDS:
                    entry.blocks += (block for one in self._values(line, mark).items() for block in _blocks(*one))
                elif (payload := self._lines.payload(mark.line)) is None:
                    entry.blocks.append(_MISMATCH)
                else:
                    entry.title, form, said = _told(mark.kind, payload)
                    entry.blocks.append(Block(form, "", said, self._vouching(mark.line, said), not said))

    def _fill_call(self, entry: TranscriptEntry, row: Row) -> None:
        given = ran = result = None
        failed = entry.result == "failed"
        for line, mark in row.parts:
            values = self._values(line, mark) if mark.kind != "issued" else {}
            if mark.kind == "tool_result":
                ran, result = values.get("input"), values.get("response") or values.get("error")
                failed = failed or "error" in values
            else:
                given = values.get("input")
        issued = (
            row.parts[0][1] if row.parts and row.parts[0][1].kind == "issued" else self._journal.issued.get(row.call)
        )
        given, label = given or ran or (self._issued_input(issued) if issued else None), ""
        if not result and (result := self._batched_result(row.call)):
            label = _TOLD
        if not result and issued and (told := self._told_result(issued)):
            (result, failed), label = told, _TOLD if row.step else ""
        if not row.step:
            entry.title = row.parts[0][1].name
            entry.result = "no outcome" if not result else "failed" if failed else "completed"
        if given:
            entry.subject = subject_of(given.value, self._journal.root) if given.value is not None else ""
            is_plain = result and result.proof is given.proof and not (row.step and row.step.input_changed)
            hunks = mapping(result.value).get("structuredPatch") if result and is_plain else None
            entry.blocks += _unless_mismatch(given, input_blocks(given.value, given.proof, entry.subject, hunks))
        if ran and row.step and row.step.input_changed:
            as_run = Block(
                "members", "input, as it was run", members(mapping(ran.value)) or shown(ran.value), ran.proof
            )
            entry.blocks += _unless_mismatch(ran, iter([as_run]))
        elif ran and ran is not given and ran.proof is Proof.MISMATCH:
            entry.blocks.append(_MISMATCH)
        if result:
            entry.blocks += _unless_mismatch(
                result, result_blocks(result.value, result.proof, failed=failed, label=label)
            )

    def add_file_changes(self, calls: Sequence[TranscriptEntry]) -> None:
        """An editor's input says what it changed. For any other tool the snapshots do."""
        found: list[tuple[TranscriptEntry, int, tuple[Snapshot, Snapshot]]] = []
        trace_dir = str(self._lines.path.resolve().parent)
        for entry in calls:
            around = (
                entry.step and entry.step.tool not in EDITORS and self._journal.changed.get(entry.step.use_id or "")
            )
            if around:
                try:
                    before, after = (snapshot_of(self._lines.payload(one) or {}, one, trace_dir) for one in around)
                except BadData:
                    entry.blocks.append(_MISMATCH)
                    continue
                found += [(entry, around[1], (before, after))] * (before.store == after.store)
        for _, same_store in groupby(found, key=lambda one: one[2][0].store):
            entries, lines, pairs = zip(*same_store, strict=True)
            try:
                changes = changes_between(pairs, self._lines.path.stem)
            except RecorderdError as error:
                for entry in entries:
                    entry.blocks.append(Block("error", "changed files", f"Not shown: {error}.", Proof.UNVOUCHED))
                continue
            for entry, line, diffs in zip(entries, lines, changes, strict=True):
                for label, diff, redacted in diffs:
                    entry.blocks.append(
                        Block("diff", f"changed {label}", diff, self._vouching(line, REDACTED * redacted))
                    )

    def _values(self, line: Step | None, mark: Mark) -> dict[str, Value]:
        """By the name of their fingerprint."""
        expected, payload = (line and line.fp) or {}, self._lines.payload(mark.line)
        values = hook_events.recorded_as(mark.kind, payload)[1] if payload is not None else {}
        is_error = "error" in expected if line else bool(payload and payload.get("is_error"))
        values.pop("response" if is_error else "error", None)  # one member holds either
        found = {}
        for name, value in values.items():
            if name in expected and any(key_that_proves(expected[name], key, value) for key in self._lines.keys):
                found[name] = Value(value, Proof.PROVEN if self._trusted else Proof.RECORD_FAILS)
            elif name != "cwd" and (name not in expected or REDACTED.encode() in canonical(value)):
                found[name] = Value(value, self._vouching(mark.line, value))
            elif name != "cwd":
                found[name] = self._mismatch(line, name, mark)
        if payload is None:
            found = {name: self._mismatch(line, name, mark) for name in expected or ("input",)}
        return found

    def _mismatch(self, line: Step | None, name: str, mark: Mark) -> Value:
        self.mismatches[f"line {line.seq}'s {name}" if line else f"the journal's line {mark.line}"] = None
        return Value(None, Proof.MISMATCH)

    def _vouching(self, line: int, value: object) -> Proof:
        """For a value that no fingerprint proves."""
        if not self._trusted:
            return Proof.RECORD_FAILS
        if line >= self._lines.vouched:
            return Proof.UNVOUCHED
        return Proof.REDACTED if REDACTED in shown(value) else Proof.VOUCHED

    def _batched_result(self, call: str) -> Value | None:
        """Claude Code reports no outcome for a call that it refused, but lists what it told the model."""
        if not (batch := self._journal.batches.get(call)):
            return None
        fields = self._values(self._journal.batch_lines.get(batch.line), batch).get("event_fields")
        if not fields or fields.proof is Proof.MISMATCH:
            return fields
        calls = map(mapping, listed(mapping(fields.value).get("tool_calls")))
        return next(
            (Value(one.get("tool_response"), fields.proof) for one in calls if one.get("tool_use_id") == call), None
        )

    def _issued_input(self, issued: Mark) -> Value | None:
        if not issued.input:
            return None
        line, place = issued.input
        if (payload := self._lines.payload(line)) is None:
            return Value(None, Proof.MISMATCH)
        if line == issued.line:
            given = mapping(payload["issued"][place]).get("input")
        else:
            given = next(islice(tool_inputs(messages_in(payload)), place, None))[1]
        return Value(given, self._vouching(line, given))

    def _told_result(self, issued: Mark) -> tuple[Value, bool] | None:
        if not issued.result:
            return None
        line, place = issued.result
        if (payload := self._lines.payload(line)) is None:
            return Value(None, Proof.MISMATCH), False
        result = next(islice(tool_results(messages_in(payload)), place, None))
        return Value(result.content, self._vouching(line, result.content)), result.is_error


def _unless_mismatch(value: Value, blocks: Iterator[Block]) -> list[Block]:
    return [_MISMATCH] if value.proof is Proof.MISMATCH else list(blocks)


def _blocks(name: str, found: Value) -> Iterator[Block]:
    value, proof = found
    if proof is Proof.MISMATCH:
        yield _MISMATCH
    elif name != "event_fields":
        if value is not None:
            yield Block("markdown" if isinstance(value, str) else "output", "", shown(value), proof)
    else:
        fields = {name: member for name, member in mapping(value).items() if name not in _ENVELOPE}
        if summary := text(fields.pop("compact_summary", None)):
            yield Block("markdown", "summary", summary, proof)
        if fields:
            yield Block("members", "", members(fields), proof)


def _told(kind: str, payload: Mapping[str, Any]) -> tuple[str, Any, str]:
    """The title, form and text of an event that no hook reports."""
    rest = members(
        {name: value for name, value in payload.items() if name not in _ENVELOPE and value not in ("", None)}
    )
    match kind:
        case "user_message":
            return "", "markdown", users_text(payload)
        case "model_response":
            return "", "markdown", text(payload.get("text"))
        case "compaction":
            return "The model summarized the conversation", "markdown", text(payload.get("text"))
        case "context_compaction":
            before, after = (integer(payload.get(f"messages_{when}")) for when in ("before", "after"))
            return f"Conversation rewritten: {counted(before, 'message')} became {after:,}", "members", ""
        case "model_error":
            return "A model call failed", "members", rest
        case "model_swap":
            return f"Model changed to {text(payload.get('to'))}", "members", text(payload.get("reason"))
        case "verification_result":
            return f"Verification {'passed' if payload.get('passed') else 'failed'}", "members", rest
        case "guardrail_triggered":
            return "A guardrail was triggered", "members", rest
    return "Something is missing from the journal here", "members", rest
