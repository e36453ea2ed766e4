"""A run as it stood at one of its model calls, from one pass over its journal."""

from typing import Any

import msgspec

from recorderd_format.errors import BadData
from recorderd_journal.fold import FOLDED, NAMING_A_MODEL, ContextState
from recorderd_journal.folder import StrPath, is_run_id
from recorderd_journal.fork.sidecars import SIDECAR_EVENTS, Sidecars
from recorderd_journal.reader import JournalReader, LazyEvent

_REPLAYED = FOLDED | SIDECAR_EVENTS | {*NAMING_A_MODEL}

NO_POINTS = (
    "holds no model calls, so there is nothing to fork. A journal of tool calls alone has none, nor has one at the "
    "level `summary`; record the model's requests through the Python API"
)


class ForkPoint(msgspec.Struct):
    seq: int
    turn: int
    phase: str
    num_messages: int


def _point(seq: int, call: dict[str, Any]) -> ForkPoint:
    turn, count = (value if type(value := call.get(name)) is int else 0 for name in ("turn", "num_messages"))
    return ForkPoint(seq, turn, str(call.get("phase", "act")), count)


def _is_point(call: dict[str, Any]) -> bool:
    """A call that carries a conversation on. An aside, such as a compaction's, does not."""
    return not call.get("inline") or ("conversation" in call and call.get("phase") == "act")


def list_points(journal: StrPath) -> list[ForkPoint]:
    calls = ((event.seq, event.payload) for event in JournalReader(journal) if event.type == "model_call")
    return [_point(seq, call) for seq, call in calls if _is_point(call)]


class Prefix:
    """As of the last fork point at or before `at`. `chain` is the verdict on the whole file.

    Events wait until a later fork point shows that they belong to the prefix.
    """

    def __init__(self, journal: StrPath, at: int | None = None) -> None:
        self.envelope: dict[str, Any] = {}
        self.started: dict[str, Any] = {}
        self.state = self._main = ContextState()
        self.sidecars = Sidecars()
        self.model = self._main_model = ""
        self.call: dict[str, Any] = {}
        self.line_hash = ""
        self._seq = self._first_too_late = -1
        self.path, self._at = journal, at
        reader = JournalReader(journal)
        self.chain = reader.chain
        waiting: list[LazyEvent] = []
        for event in reader:
            if not self.envelope:
                self._begin(reader.fields(), event)
            if event.type not in _REPLAYED or self._first_too_late >= 0:
                continue
            if event.type != "model_call" or not _is_point(call := event.payload):
                waiting.append(event)
            elif at is not None and event.seq > at:
                self._first_too_late = event.seq
            else:
                self._replay(waiting)
                self._main.apply(event.type, call)
                self.state, self.model = self._main.at(event.type, call), self._main_model
                if call.get("inline") and call.get("model"):
                    self.model = f"{call.get('provider', '')}:{call['model']}"
                self._seq, self.call, self.line_hash = event.seq, call, reader.head

    def _begin(self, envelope: dict[str, Any], event: LazyEvent) -> None:
        self.envelope = envelope
        if event.type == "run_started":
            self.started = event.payload
            self.model = self._main_model = f"{self.started.get('provider') or ''}:{self.started.get('model') or ''}"
            self.sidecars = Sidecars(self.started.get("lineage"))

    def _replay(self, waiting: list[LazyEvent]) -> None:
        for event in waiting:
            if event.type in SIDECAR_EVENTS:
                self.sidecars.apply(event.type, event.payload)
                continue
            self._main.apply(event.type, event.payload)
            if event.type in NAMING_A_MODEL:
                self._main_model = str(event.payload.get("to"))
        waiting.clear()

    @property
    def run_id(self) -> str:
        if not is_run_id(run_id := self.envelope.get("run_id")):
            raise BadData(f"{self.path} is no journal: it does not open with a valid run id")
        return str(run_id)

    def point(self) -> ForkPoint:
        """Raises `BadData` where the journal gives no point that can be relied on."""
        if not self.envelope:
            raise BadData(f"{self.path} holds no events")
        if not self.chain.ok:
            raise BadData(
                f"the chain of {self.path} is {self.chain.summary()}. The journal was changed after it was "
                "written, so it cannot vouch for a fork"
            )
        if self.line_hash:
            return _point(self._seq, self.call)
        if self._first_too_late >= 0:
            raise BadData(f"seq {self._at} comes before the first model call, which is seq {self._first_too_late}")
        raise BadData(f"{self.path} {NO_POINTS}")
