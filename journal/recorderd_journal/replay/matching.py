"""Finds the recorded call that a request repeats, or says how it differs from the nearest."""

from itertools import chain, islice

import msgspec

from recorderd_format.text import counted
from recorderd_journal.differences import Difference, differences
from recorderd_journal.fold import ContextState, Message
from recorderd_journal.providers import cache_marks
from recorderd_journal.providers.calls import Request
from recorderd_journal.replay.normalizing import Normalizer
from recorderd_journal.replay.recording import RecordedCall
from recorderd_journal.values import encode

_NEAREST = 20  # recorded calls of the same length with which a request that repeats none is compared


class Divergence(msgspec.Struct):
    """Why a replay stopped. `kind` is `differs`, `more_calls`, `fewer_calls`, `redacted` or `unreadable`."""

    kind: str
    message: str
    seq: int | None = None
    differences: list[Difference] = []


class Matcher:
    """Each recorded call is served once, in any order, since subagents and side requests race."""

    def __init__(self, calls: list[RecordedCall], normalizer: Normalizer, until: int | None = None) -> None:
        self.normalizer, self.served = normalizer, 0
        self._until = until
        self._waiting = dict.fromkeys(calls)
        self._by_ending: dict[object, list[RecordedCall]] = {}  # finds a call of a large batch at once
        for call in calls:
            self._by_ending.setdefault(_ending(call.setting.messages, call.length), []).append(call)

    def is_live(self, call: RecordedCall) -> bool:
        return self._until is not None and call.seq >= self._until

    def missing(self) -> Divergence | None:
        """None once each call that is to be served has been."""
        if not (left := [call for call in self._waiting if not call.is_abandoned and not self.is_live(call)]):
            return None
        lacking = f"did not make {counted(len(left), 'recorded model call')}, the first at seq {left[0].seq}"
        return Divergence("fewer_calls", f"the command {lacking}", left[0].seq)

    def take(self, request: Request) -> RecordedCall | Divergence:
        messages = cache_marks.set_aside(request.messages)[0]
        new, ids = self.normalizer.prepared(
            ContextState(request.system, messages, list(request.tools), request.parameters)
        )
        heads = {call.conversation: call for call in reversed(self._waiting)}
        alike = (call for call in self._waiting if call.length == len(messages))
        tried: dict[RecordedCall, list[Difference]] = {}
        same_ending = self._by_ending.get(_ending(messages, len(messages)), ())
        for call in chain(same_ending, alike, heads.values()):
            if call in self._waiting and call not in tried:
                old, old_ids = self.normalizer.prepared(call.request())
                if not (found := _of_call(call, request) + differences(old, new, self.normalizer.text)):
                    self.normalizer.pair(old_ids, ids)
                    return self._serve(call)
                tried[call] = found
        if not self.missing():
            message = f"the command made a model call after the recording's {self.served:,}"
            return Divergence(
                "more_calls", message, None, differences(ContextState(), _last(new), self.normalizer.text)
            )
        near = [*islice(tried, _NEAREST), *heads.values()]
        call = min(near, key=lambda call: (self.is_live(call), len(tried[call]), call.seq))
        message = f"request {self.served + 1:,} differs from the recorded call at seq {call.seq}"
        return Divergence("differs", message, call.seq, tried[call])

    def _serve(self, call: RecordedCall) -> RecordedCall | Divergence:
        del self._waiting[call]
        if self.is_live(call):
            return call
        if call.redacted:
            advice = f"--until {call.seq} goes live there"
            return Divergence("redacted", f"redaction changed the answer to seq {call.seq}; {advice}", call.seq)
        if not (call.wire or call.error or call.is_abandoned):
            return Divergence("unreadable", f"the journal lacks the answer to seq {call.seq}", call.seq)
        self.served += 1
        return call


def _ending(messages: list[Message], length: int) -> object:
    return length, hash(encode(messages[length - 1 : length]))


def _of_call(call: RecordedCall, request: Request) -> list[Difference]:
    """What a body need not show."""
    named = [("api", call.setting.api, request.api)]
    if "model" not in request.parameters:
        named.append(("model", call.model, request.model))
    return [Difference("parameters", name, old, new) for name, old, new in named if old != new]


def _last(request: ContextState) -> ContextState:
    return ContextState(messages=request.messages[-1:])
