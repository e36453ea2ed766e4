"""The sink that keeps model calls in their sessions' journals."""

import os
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from recorderd_format import limits
from recorderd_gateway.runtimes import runtime_of
from recorderd_gateway.sinks import Call
from recorderd_journal.folder import StrPath
from recorderd_journal.fork.sessions.first_request import check_first_request
from recorderd_journal.hook_events import FORK_CHECK, GATEWAY_RUN, PRICED_ELSEWHERE, run_id_for
from recorderd_journal.model_calls import ModelCall
from recorderd_journal.providers.calls import AUXILIARY, COMPACTION, MAIN_CLASS, SUBAGENT, Answer
from recorderd_journal.providers.kept import folder_id
from recorderd_journal.providers.priced import PricedAnswers
from recorderd_journal.session_calls import SessionCalls

_CLASSES = {"main": MAIN_CLASS, "turn": MAIN_CLASS, "subagent": SUBAGENT, "compaction": COMPACTION}

Vouch = Callable[[str, dict[str, Any]], object]


class JournalSink:
    """Calls that name no session go to the one that `session_of` gives, or else to a journal of the route's own.

    `vouch` is given a session's id and the fields of a `JournalHead`, once its last call is written.
    """

    def __init__(
        self,
        trace_dir: StrPath,
        *,
        name: str = "gateway",
        project: str = "",
        session_of: Callable[[Call], str] = lambda call: "",
        vouch: Vouch = lambda session, head: None,
    ) -> None:
        self._trace_dir, self._name, self._session_of, self._vouch = trace_dir, name, session_of, vouch
        self._started = {"project": project} if project else {}
        self._own = GATEWAY_RUN + os.urandom(8).hex()
        self._sessions: dict[str, SessionCalls] = {}  # the least recently used first
        self._in_flight: dict[Call, tuple[str, SessionCalls, ModelCall]] = {}
        self._has_own = False

    def begin(self, call: Call) -> None:
        session = call.origin.session_id or self._session_of(call)
        request = call.request
        if session:
            request = replace(request, request_class=_class_of(call), agent_id=call.origin.agent_id)
        name = (session and call.origin.runtime) or self._name
        journal = self._journal(session := session or self._own, name)
        self._in_flight[call] = session, journal, journal.begin(request)
        if request.request_class in ("", MAIN_CLASS) and not journal.has_begun:
            journal.has_begun = True
            if checked := check_first_request(self._trace_dir, run_id_for(session)):
                journal.note(FORK_CHECK, checked)

    def end(self, call: Call, answer: Answer) -> None:
        _, journal, begun = self._in_flight.pop(call)
        if call.cancelled and not answer.complete and not answer.error:
            answer = replace(answer, error="CancelledError")
        answer = replace(answer, wire=call.wire)
        journal.end(begun, answer, call.request_id, call.status if (call.status or 0) >= 400 else None)

    def gap(self, why: str) -> None:
        """Whose call it was is not known, so the latest session has it."""
        self._journal(next(reversed(self._sessions), self._own), self._name).gap(why)

    def close(self) -> None:
        if self._has_own:
            self._journal(self._own, self._name).finish()
        for session in list(self._sessions):
            self._release(session)

    def _journal(self, session: str, runtime: str) -> SessionCalls:
        self._has_own |= session == self._own
        journal = self._sessions.pop(session, None)
        if len(self._sessions) >= limits.GATEWAY_JOURNALS:
            busy = {busy for busy, _, _ in self._in_flight.values()}
            if idle := next((other for other in self._sessions if other not in busy), None):
                self._release(idle)
        journal = journal or SessionCalls(self._trace_dir, run_id_for(session), runtime, self._started)
        self._sessions[session] = journal
        return journal

    def _release(self, session: str) -> None:
        if head := self._sessions.pop(session).head():
            self._vouch(session, head)


class SharedJournalSink(JournalSink):
    """For a trace folder in which the route's own programs keep journals too, so that each call is priced once.

    A runtime's calls are always kept and priced, since a project can set its headers.
    """

    def __init__(self, trace_dir: StrPath, token: str, **options: Any) -> None:
        super().__init__(trace_dir, **options)
        self._priced = PricedAnswers(trace_dir, token)

    def begin(self, call: Call) -> None:
        said = call.origin.journaled_in
        if not said or said != folder_id(self._trace_dir) or runtime_of(call.request, call.origin.runtime):
            super().begin(call)

    def end(self, call: Call, answer: Answer) -> None:
        if call in self._in_flight:
            session, _, begun = self._in_flight[call]
            super().end(call, answer)
            if session == self._own and answer.usage and not runtime_of(call.request, call.origin.runtime):
                self._priced.add(begun.turn + 1, answer.usage, answer.text)
                self._note_priced()

    def close(self) -> None:
        try:
            self._note_priced()
            self._priced.close()
        finally:
            super().close()

    def _note_priced(self) -> None:
        if turns := self._priced.take():
            self._journal(self._own, self._name).note(PRICED_ELSEWHERE, {"turns": turns})


def _class_of(call: Call) -> str:
    """Of a runtime's call. Empty leaves it to the messages to show which conversation it carries on."""
    said, agent = call.origin.request_class, call.origin.agent_id
    if not said:  # a runtime's titles, summaries and classifiers offer no tools
        return SUBAGENT if agent else "" if call.request.tools else AUXILIARY
    known = _CLASSES.get(said, SUBAGENT if agent and said != AUXILIARY else AUXILIARY)
    return SUBAGENT if agent and known == MAIN_CLASS else known
