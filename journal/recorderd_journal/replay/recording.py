"""A journal's model calls, each with its answer."""

from datetime import datetime
from typing import Any

import msgspec

from recorderd_format.errors import BadData
from recorderd_journal.appender import ANSWERS, GAP, WIRE, WIRE_REDACTED
from recorderd_journal.fold import FOLDED, ContextState, Message
from recorderd_journal.folder import StrPath
from recorderd_journal.providers.apis import CODECS
from recorderd_journal.providers.calls import Json
from recorderd_journal.reader import JournalReader
from recorderd_journal.snapshots.events import SNAPSHOT

CANCELLED = "CancelledError"
_PASSING = (408, 409, 429)  # with the 5xx, the statuses on which clients try again


class RecordedCall(msgspec.Struct, eq=False):
    seq: int
    model: str
    conversation: int
    digest: tuple[object, ...]  # equal for a retry
    setting: ContextState  # its `messages` are shared with the later calls of the conversation
    length: int
    ended: bool = False
    wire: Json | None = None
    redacted: bool = False
    error: str = ""
    status: int | None = None

    def request(self) -> ContextState:
        return msgspec.structs.replace(self.setting, messages=self.setting.messages[: self.length])

    @property
    def is_abandoned(self) -> bool:
        """Its client hung up or ended first, so whether it is made at all is a matter of timing."""
        return not self.ended or self.error == CANCELLED

    @property
    def may_be_retried(self) -> bool:
        return bool(self.error) and (self.status is None or self.status in _PASSING or self.status >= 500)


class Recording(msgspec.Struct):
    run_id: str = ""
    runtime: str = ""
    project: str = ""  # where the gateway began the journal
    cwd: str = ""  # where a hook saw the session start
    calls: list[RecordedCall] = []
    times: list[datetime] = []  # of its calls
    commits: list[str] = []  # that its tools made


def read_recording(journal: StrPath) -> Recording:
    """Raises `BadData` for a journal that cannot be replayed."""
    reader, state, found = JournalReader(journal), ContextState(), Recording()
    shared: dict[int, list[Message]] = {}
    by_turn: dict[object, RecordedCall] = {}
    for event in reader:
        payload = event.payload
        if event.type in FOLDED:
            state.apply(event.type, payload)
        if event.type == "model_call":
            found.calls.append(call := _call(event.seq, state, payload, shared))
            by_turn[_typed(payload, "turn", int, -1) + 1] = call
            found.times += _time(reader.fields().get("timestamp"))
        elif event.type in ANSWERS and (answered := by_turn.get(_typed(payload, "turn", int, None))):
            _end(answered, event.type, payload)
        elif event.type == "run_started":
            found.run_id, found.runtime = (str(reader.fields().get(name)) for name in ("run_id", "harness_name"))
            found.project = _typed(payload, "project", str, "")
            if "fork" in (lineage := _typed(payload, "lineage", dict, {})) and "after_seq" in lineage:
                raise BadData(
                    f"{found.run_id} is a fork, and no command starts in the middle of a conversation. "
                    f"Replay its parent, {lineage.get('parent_run_id')}, or fork that again"
                )
        elif event.type == SNAPSHOT:
            found.commits += map(str, _typed(payload, "commits", list, []))
        elif event.type == GAP and "model_calls" in payload:
            raise BadData(f"{journal} lacks a model call at seq {event.seq}: {payload.get('reason')}")
        found.cwd = found.cwd or _typed(payload, "cwd", str, "")
    if not reader.chain.ok:
        raise BadData(f"{journal} is {reader.chain.summary()}")
    if not any(call.wire or call.redacted or call.error for call in found.calls) or any(
        call.setting.api not in CODECS for call in found.calls
    ):
        raise BadData(f"{journal} has no answers to serve. Record the run with `recorderd run --journal`")
    found.calls = _without_repeated_failures(found.calls)
    return found


def _call(seq: int, state: ContextState, payload: Json, shared: dict[int, list[Message]]) -> RecordedCall:
    number = _typed(payload, "conversation", int, 0) if payload.get("inline") else 0
    now = state.sides.get(number, state)
    messages = shared.get(number, [])
    if now.messages[: len(messages)] != messages:
        messages = []
    messages += now.messages[len(messages) :]
    shared[number] = messages
    setting = ContextState(now.system, messages, now.tools, now.parameters, now.api)
    digest = tuple(str(payload.get(name)) for name in ("model", "request_hash", "parameters_hash"))
    return RecordedCall(seq, _typed(payload, "model", str, ""), number, digest, setting, len(messages))


def _end(call: RecordedCall, kind: str, payload: Json) -> None:
    call.ended = True
    call.wire = _typed(payload, WIRE, dict, call.wire)
    call.redacted |= bool(payload.get(WIRE_REDACTED))
    if kind == "model_error":
        call.error, call.status = str(payload.get("error")), _typed(payload, "status", int, None)


def _without_repeated_failures(calls: list[RecordedCall]) -> list[RecordedCall]:
    """Of the attempts that failed before one succeeded, the first stays. The rest would only make the client wait."""
    failed: dict[object, list[RecordedCall]] = {}
    dropped: set[RecordedCall] = set()
    for call in calls:
        if call.may_be_retried or call.is_abandoned:
            failed.setdefault(call.digest, []).append(call)
        elif attempts := failed.pop(call.digest, None):
            dropped.update(attempts if attempts[0].is_abandoned else attempts[1:])
    return [call for call in calls if call not in dropped]


def _typed(payload: Json, name: str, kind: type, default: Any) -> Any:
    return value if type(value := payload.get(name)) is kind else default


def _time(text: object) -> list[datetime]:
    try:
        return [datetime.fromisoformat(str(text))]
    except ValueError:
        return []
