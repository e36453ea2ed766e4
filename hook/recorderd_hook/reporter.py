"""Reports one event: describes it, delivers the description, and only then turns to transcript, journal and spool."""

from __future__ import annotations

import _thread
import os
import time

from recorderd_durable import fingerprint_key
from recorderd_format import limits, names
from recorderd_format.errors import BadData
from recorderd_format.fingerprint import Fingerprinter
from recorderd_hook import warn
from recorderd_hook.delivery import Delivery
from recorderd_hook.describe import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_hook.event import Event
    from recorderd_hook.runtimes.transcript import RuntimeTranscript
    from recorderd_hook.settings import HookSettings

_TIMEOUT = 0.8 * limits.HOOK_DEADLINE_SECONDS  # the rest is for starting, and for spooling
_MIN_TIMEOUT = 0.15  # however long the payload took


def _deadline(started: float) -> float:
    return max(started + _TIMEOUT, time.monotonic() + _MIN_TIMEOUT)


class Reporter:
    """Safe to share between threads. No method raises."""

    def __init__(self, settings: HookSettings, *, owns_process: bool = False) -> None:
        """In a process of its own it reports from the main thread, and may use an alarm to keep its deadlines."""
        self.settings = settings
        self._owns_process = owns_process
        self._delivery = Delivery(settings)
        self._lock = _thread.allocate_lock()
        self._fingerprinter: Fingerprinter | None = None

    @property
    def fingerprinter(self) -> Fingerprinter | None:
        if not self._fingerprinter:
            try:
                key = fingerprint_key.load_or_make(self.settings.key_file)
                single, journals = self.settings.single_key, bool(self.settings.journal)
                self._fingerprinter = Fingerprinter(key, single=single, keep_large=journals)
            except (OSError, BadData) as error:
                warn("no fingerprint key, so the event is recorded in part", error)
        return self._fingerprinter

    def report(self, event: Event, *, partial: bool = False, started: float | None = None, more: bool = False) -> None:
        """The deadline runs from `started`, a `time.monotonic` reading.

        With `more`, the event may only have been sent on return: another event or `settle` must follow.
        """
        started = started or time.monotonic()
        counts, via = self._counts_tokens(event), self.settings.via
        starts = counts and event["hook_event_name"] == names.SESSION_START
        if counts and event["hook_event_name"] == names.SESSION_END and event.get("reason") == "other":
            event = self._with_known_reason(event)
        more = more and not counts and not self.settings.journal  # the record comes before transcript and journal
        message = self._record(event, partial, started, via, names.NOTHING_USED if starts else "", more)
        if usage := self._usage(event) if counts else "":
            message["usage"] = usage
        elif event.get("hook_event_name") == names.USER_PROMPT and self._has_transcript(event):
            self._transcript(event).note_prompt()
        vouchers = self._journal(event, message) if self.settings.journal else []
        now = time.monotonic()
        for voucher in vouchers:
            self._record(voucher, False, now, None, usage if voucher["hook_event_name"] == names.JOURNAL_HEAD else "")
        if usage and not vouchers:
            own: Any = {"session_id": event.get("session_id"), "hook_event_name": names.TOKEN_USAGE}
            self._record(own, False, now, via, usage)
        self._catch_up(started, settle=False)

    def settle(self) -> None:
        """Wait until all that was reported is on disk or spooled."""
        self._catch_up(time.monotonic(), settle=True)

    def _catch_up(self, started: float, *, settle: bool) -> None:
        try:
            with self._lock:
                if settle:
                    self._delivery.settle()
                self._delivery.catch_up(_deadline(started))
        except Exception as error:
            warn("events still wait in the spool", error)

    def _counts_tokens(self, event: Event) -> bool:
        """Only where a session starts or a turn ends, so it costs a tool call nothing."""
        is_due = event.get("hook_event_name") in (names.STOP, names.SESSION_END, names.SESSION_START)
        return is_due and event.get("source") != "compact" and self._has_transcript(event)

    def _has_transcript(self, event: Event) -> bool:
        path = event.get("transcript_path")
        return self.settings.runtime == "claude-code" and isinstance(path, str) and bool(path)

    def _transcript(self, event: Event) -> RuntimeTranscript:
        from recorderd_hook.runtimes.transcript import RuntimeTranscript

        return RuntimeTranscript(event, self.settings.hook_dir)

    def _with_known_reason(self, event: Event) -> Event:
        """`claude -p` ends after an API error with no `StopFailure`, so only its transcript tells of it."""
        return {**event, "reason": names.API_ERROR} if self._transcript(event).ends_in_api_error() else event

    def _usage(self, event: Event) -> str:
        transcript = self._transcript(event)
        usage = transcript.usage()
        transcript.save()
        return usage

    def _journal(self, event: Event, message: dict[str, Any]) -> list[Event]:
        try:
            from recorderd_hook.journaling import journal_event

            return journal_event(event, message, self.settings, self.fingerprinter, alarm=self._owns_process)
        except Exception as error:
            warn("the event is missing from the journal", error)
            return []

    def _record(
        self, event: Event, partial: bool, started: float, via: str | None, usage: str, more: bool = False
    ) -> dict[str, Any]:
        """Returns the message, which is empty if there is none."""
        try:
            root, policy = self.settings.admission(self.settings.project_dir or event.get("project_dir") or "")
            message = describe(event, self.fingerprinter, root, partial=partial)
            if policy:
                # A name that is not UTF-8 cannot be sent. The daemon then finds no such file, and the record says so.
                message["policy"] = os.fsencode(policy).decode(errors="replace")
        except Exception as error:
            self.lost("the event could not be described", error)
            return {}
        if usage:
            message["usage"] = usage
        if via and via.isascii() and via.isalpha():
            message["via"] = via.lower()[:16]
        try:
            with self._lock:
                self._delivery.deliver(message, _deadline(started), more=more)
        except Exception as error:
            warn("the event was neither delivered nor spooled", error)
        return message

    def lost(self, why: str, error: BaseException | None = None) -> None:
        """Count an event of which nothing can be said: in the session last seen, or else in the next."""
        warn(f"counted as lost: {why}", error)
        with self._lock:
            self._delivery.count_lost()

    def flush(self, seconds: float = _TIMEOUT) -> None:
        """Deliver what is spooled."""
        try:
            with self._lock:
                if self._delivery.pending():
                    self._delivery.flush(time.monotonic() + seconds)
        except Exception as error:
            warn(f"events still wait in {self.settings.spool_dir}", error)

    def close(self) -> None:
        self.flush()
        with self._lock:
            self._delivery.close()
