"""Gives each model call its turn and its conversation, and pairs it with its answer.

A run has one main conversation, which `context_*` events describe. An aside, or a call that runs beside it, belongs to
a side conversation: its `model_call` is `inline`, and holds only what is new to the conversation that it `continues`.
"""

from contextvars import ContextVar
from weakref import WeakSet

from recorderd_format import limits
from recorderd_journal.appender import Draft
from recorderd_journal.conversation import Conversation
from recorderd_journal.providers.callers import Caller, current_caller, is_running
from recorderd_journal.providers.calls import MAIN_CLASS, Json, Request

MAIN = 0
_BRANCH_MESSAGES = 2  # the main conversation follows a branch that costs it no more: a question and its answer


class ModelCall:
    """The handle of a journaled request, which its response takes."""

    __slots__ = ("__weakref__", "conversation", "other_model", "phase", "turn")

    def __init__(self, turn: int, phase: str, conversation: int = MAIN) -> None:
        self.turn, self.phase, self.conversation = turn, phase, conversation
        self.other_model: dict[str, str] = {}  # its `model` and `provider`, if not the run's: they decide its price


# The latest call and the latest aside of this thread or task, for callers who keep no handle.
_OWN: ContextVar[tuple[ModelCall, ...]] = ContextVar("own_calls", default=())


class ModelCalls:
    """Not safe for threads. A call is in flight until it is answered, or nobody holds its handle any more."""

    def __init__(self, turns: int = 0) -> None:
        self.main = Conversation()
        self._overlapped = False  # other calls ran beside the main conversation's latest
        self._sides: dict[int, Conversation] = {}  # the least recently used first
        self._asides: set[int] = set()
        self._in_flight: WeakSet[ModelCall] = WeakSet()
        self._latest: ModelCall | None = None
        self.turns = turns
        self._main_caller: Caller | None = None

    def invalidate(self) -> None:
        """Lines were lost, so each conversation's next request is written whole."""
        self.main.invalidate()
        self._sides.clear()

    def give_up_own(self, phase: str) -> None:
        """Before another call from this thread or task: its last one failed, unless it kept the handle."""
        self._latest = None
        if own := _OWN.get():
            _OWN.set(tuple([call for call in own if call.phase != phase and call in self._in_flight]))

    def keep_own(self, call: ModelCall) -> None:
        self._latest = call
        _OWN.set((call, *_OWN.get()))

    def begin(self, phase: str, conversation: int) -> ModelCall:
        call = ModelCall(self.turns, phase, conversation)
        self.turns += 1
        self._in_flight.add(call)
        return call

    def end(self, call: ModelCall | None) -> ModelCall:
        """By default the caller's own latest call, or else anyone's. An answer to no call takes a turn of its own."""
        if call is None:
            for call in (*_OWN.get(), self._latest):
                if call is not None and call in self._in_flight:
                    break
            else:
                call = self.begin("act", MAIN)
        self._in_flight.discard(call)
        return call

    def is_main(self, request: Request, given: bytes, swaps: bool) -> bool:
        """Whether the request goes on with the main conversation. `swaps` says that it names another model."""
        if request.request_class:
            return request.request_class == MAIN_CLASS
        main = self.main
        if busy := self._any_in_flight():
            self._overlapped = True
            if swaps:
                return False
        if main.is_extended_by(given) or not main.in_sync:
            return True
        kept = main.shared_messages(request.messages)
        if busy:
            return main.is_mostly(kept) and not self._is_busy(MAIN)
        if kept and kept >= len(main.messages) - _BRANCH_MESSAGES:
            return True
        number = self._closest(given, [number for number in self._sides if number not in self._asides])
        if side := self._sides.get(number or MAIN):
            shared = side.shared_messages(request.messages)
            if shared > kept and side.is_mostly(shared):
                return False
        # A client may serve a subagent too. With nothing in common but the client, this is no compaction.
        return bool(kept or not request.api or request.stored_history or (main.has_setting_of(request) and not swaps))

    def may_open_batch(self, request: Request, given: bytes, swaps: bool) -> bool:
        """Whether a call that would compact or swap comes from another thread or task, while the main one waits."""
        if request.request_class:
            return False
        if self._main_caller is None or self._main_caller is current_caller() or not is_running(self._main_caller):
            return False
        return swaps or not (self.main.is_extended_by(given) or request.stored_history or not self.main.in_sync)

    def is_in_flight(self, turn: int) -> bool:
        return any(call.turn == turn for call in self._in_flight)

    def advance_main(self, request: Request, given: bytes, caller: Caller) -> list[Draft]:
        """Where calls overlapped, or the provider holds the history, other messages are no compaction."""
        self._main_caller = caller
        drafts = self.main.advance(request.messages, given, compacts=not (self._overlapped or request.stored_history))
        self._overlapped = self._overlapped and self._any_in_flight()
        return drafts + self.main.set_system_and_tools(request.system, request.tools)

    def advance_side(self, request: Request, given: bytes, aside: bool) -> tuple[int, Json, Json]:
        """Returns the conversation's number, and the content and metadata of its `model_call`."""
        source = self._closest(given, [*reversed(self._sides), *([MAIN] if self.main.in_sync else [])])
        earlier = self._sides.get(source or MAIN, self.main)
        kept = 0 if source is None else earlier.shared_messages(request.messages)
        if source and earlier.is_mostly(kept) and (source in self._asides) == aside and not self._is_busy(source):
            number, side = source, earlier
        else:
            full = len(self._sides) >= limits.JOURNAL_SIDE_CONVERSATIONS
            number = next(iter(self._sides)) if full else len(self._sides) + 1
            side = earlier.copy() if kept else Conversation()
        self._sides.pop(number, None)
        self._sides[number] = side
        (self._asides.add if aside else self._asides.discard)(number)
        content = side.branch(request, given, kept)
        marks = side.set_cache_marks(request.cache_marks)
        link = {"continues": source, "kept": kept} if kept else {}
        return number, content, {"inline": True, "conversation": number, **link, **marks, **side.hashes()}

    def _any_in_flight(self) -> bool:
        return bool(self._in_flight) and any(call.phase == "act" for call in self._in_flight)

    def _is_busy(self, conversation: int) -> bool:
        return any(call.conversation == conversation for call in self._in_flight)

    def _closest(self, given: bytes, numbers: list[int]) -> int | None:
        return max(numbers, key=lambda n: self._sides.get(n, self.main).shared_bytes(given), default=None)
