"""Gets each message into the record once: now if the daemon answers, whatever waits in the spool, else through that."""

from __future__ import annotations

import os
import time

from recorderd_durable.paths import LOSSES_NAME, SPOOL_NAME
from recorderd_format import limits
from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import BadData
from recorderd_hook import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_hook.settings import HookSettings
    from recorderd_hook.spool import Route, Spool

_BATCH = 128  # spooled messages sent before their answers are read; they share the daemon's syncs
_UNDER_WAY = 32  # likewise, of a stream that has more events waiting
_BACKOFF_SECONDS = 2.0  # after a timeout, so that a stream does not wait for every event
_BACKOFF_WAIT = 0.02  # what it waits meanwhile. The daemon may still read what it has not answered
_LAST_LOCK_WAIT = 2.0  # for a spool that another hook holds, when the daemon is away as well
# All that a daemon of version 0.1.0 takes. One may be running still after an upgrade in place, and it refuses for good
# a message with any other field, such as `root`. Each event would be lost until it is restarted.
_FIRST_FIELDS = ("session_id", "desc", "touched", "id", "late", "partial", "lost", "policy", "progress")


class _OlderDaemon(Exception):
    pass


def _for_older_daemon(line: bytes) -> bytes:
    try:
        return canonical({name: value for name, value in parse(line).items() if name in _FIRST_FIELDS})
    except (BadData, AttributeError):
        return line


def _holds_events(folder: str) -> bool:
    return os.access(f"{folder}/{SPOOL_NAME}", os.F_OK) or os.access(f"{folder}/{LOSSES_NAME}", os.F_OK)


def _route_of(message: dict[str, Any]) -> Route:
    return {"session_id": "", **{name: message[name] for name in ("session_id", "policy", "root") if name in message}}


class Delivery:
    def __init__(self, settings: HookSettings) -> None:
        self._settings = settings
        self._client = settings.client()
        # What waits in the hook folder itself may be from an earlier version, or the folder was named to flush it.
        self._folders = dict.fromkeys((settings.hook_dir, settings.spool_dir))
        self._unspooled: dict[str, dict[str, Any]] = {}  # losses that could not even be written down
        self._under_way: list[tuple[dict[str, Any], bytes]] = []  # each as it would be spooled, and as it was sent
        self._patience = 0.0  # seconds, for each of their answers
        self._backoff_until = 0.0
        self._answering = False  # the daemon, as far as the latest message shows
        self._route = _route_of({})  # of the latest message

    def _spool(self, folder: str = "") -> Spool:
        from recorderd_hook.spool import Spool

        return Spool(folder or self._settings.spool_dir)

    def deliver(self, message: dict[str, Any], deadline: float, *, more: bool = False) -> None:
        """Touches no file unless the daemon fails it. Raises `OSError` only if it was neither delivered nor spooled.

        With `more`, the message is sent now, and a later call reads its answer or spools it.
        """
        message["id"] = os.urandom(12).hex()
        line, tried = canonical({**message, "progress": True}), {**message, "tried_ms": time.time_ns() // 1_000_000}
        self._route = _route_of(message)
        if self._under_way or (more and self._answering):
            sent = self._send_ahead(line, deadline)
            if sent or self._under_way:  # even unsent, it must not overtake them
                self._under_way.append((tried, line))
                self._patience = deadline - time.monotonic()
                if not (sent and more and len(self._under_way) < _UNDER_WAY):
                    self.settle()
                return
            self._client.close()
        now = time.monotonic()
        backing_off = now < self._backoff_until
        try:
            self._send([line], now + _BACKOFF_WAIT if backing_off else deadline, [])
            self._answering, self._backoff_until = True, 0.0
            return
        except OSError as error:
            self._unanswered(error, backing_off)
        self._spool_or_send(tried, deadline)

    def _unanswered(self, error: Exception, backing_off: bool = False) -> None:
        if isinstance(error, TimeoutError) and not backing_off:
            self._backoff_until = time.monotonic() + _BACKOFF_SECONDS
        # One that hangs up is restarting, and this may be the session's last hook.
        self._answering = isinstance(error, ConnectionResetError | BrokenPipeError | _OlderDaemon)

    def _send_ahead(self, line: bytes, deadline: float) -> bool:
        try:
            (self._client.send_more if self._under_way else self._client.send)(line + b"\n", deadline)
        except OSError:
            return False
        return True

    def settle(self) -> None:
        """Read the answers to all that is under way. From the first that fails on, spool them in their order."""
        under_way, self._under_way, latest = self._under_way, [], self._route
        failed_at = 0.0
        for message, line in under_way:
            self._route = _route_of(message)
            try:
                if not failed_at:
                    self._read_answer(line, time.monotonic() + self._patience, older=False)
                    continue
            except (OSError, _OlderDaemon) as error:
                self._client.close()
                self._unanswered(error)
                failed_at = time.monotonic()
            except BaseException:
                self._client.close()  # as in `_exchange`
                raise
            try:
                self._spool_or_send(message, failed_at + self._patience)
            except OSError as error:
                warn("an event was neither delivered nor spooled", error)
        self._route = latest

    def catch_up(self, deadline: float) -> None:
        """After `deliver`, as much of what waits as there is time for. Another hook may be at that already."""
        if self._answering and not self._under_way and self.pending():
            try:
                self.flush(deadline, wait=False)
            except OSError:
                pass

    def _spool_or_send(self, message: dict[str, Any], deadline: float) -> None:
        """Being out of order, or past the deadline, is better than being lost."""
        from contextlib import suppress  # not on the usual path

        with suppress(OSError):
            return self._spool().add(message, self._route)
        with suppress(OSError):
            return self._send([canonical({**message, "late": True})], deadline, [])
        try:
            return self._spool().add(message, self._route, wait=_LAST_LOCK_WAIT)
        except OSError:
            self._remember_loss()
            raise

    def count_lost(self) -> None:
        """In the session last seen, or else in the next."""
        self.settle()
        try:
            self._spool().count_lost(self._route)
        except OSError:
            self._remember_loss()

    def _remember_loss(self) -> None:
        self._unspooled.setdefault(self._route["session_id"], {**self._route, "lost": 0})["lost"] += 1

    def pending(self) -> bool:
        return any(map(_holds_events, self._folders)) or bool(self._unspooled or self._under_way)

    def flush(self, deadline: float, *, wait: bool = True) -> None:
        """Deliver all that waits, or raise `OSError` having delivered some."""
        self.settle()
        self._backoff_until = 0.0  # so that it waits for a daemon that is starting
        self._connect(deadline)
        for session_id, loss in list(self._unspooled.items()):
            if session_id or self._route["session_id"]:
                self._send([canonical(loss if session_id else loss | self._route)], deadline, [])
                del self._unspooled[session_id]
        for folder in filter(_holds_events, self._folders):
            spool = self._spool(folder)
            with spool.delivering(wait=max(0, deadline - time.monotonic()) if wait else 0):
                self._drain(spool, folder, deadline)
                if os.access(f"{folder}/{LOSSES_NAME}", os.F_OK):
                    spool.queue_losses(self._route)
                    self._drain(spool, folder, deadline)

    def _drain(self, spool: Spool, folder: str, deadline: float) -> None:
        while os.access(f"{folder}/{SPOOL_NAME}", os.F_OK):
            waiting = spool.oldest()
            answered: list[bytes] = []
            try:
                for start in range(0, len(waiting), _BATCH):
                    self._send(waiting[start : start + _BATCH], deadline, answered)
            finally:
                if answered or not waiting:
                    spool.drop(answered)

    def _send(self, lines: list[bytes], deadline: float, answered: list[bytes]) -> None:
        """Adds to `answered` each line that need not be sent again."""
        before = len(answered)
        try:
            self._exchange(lines, deadline, answered, older=False)
        except _OlderDaemon:
            self._exchange(lines[len(answered) - before :], deadline, answered, older=True)

    def _exchange(self, lines: list[bytes], deadline: float, answered: list[bytes], *, older: bool) -> None:
        data = b"\n".join(map(_for_older_daemon, lines) if older else lines) + b"\n"
        try:
            try:
                self._client.send(data, deadline)
            except (FileNotFoundError, ConnectionRefusedError):
                self._connect(deadline)
                self._client.send(data, deadline)
            for line in lines:
                self._read_answer(line, deadline, older=older)
                answered.append(line)
        except BaseException:
            self._client.close()  # an answer that comes later must not be taken for the next message's
            raise

    def _read_answer(self, line: bytes, deadline: float, *, older: bool) -> None:
        """Raises if the line must be sent again."""
        answer = self._client.answer(deadline)
        if "wait_ms" in answer:
            self._await_witnesses(answer["wait_ms"])
        elif answer.get("retry"):
            raise OSError(answer.get("error"))
        elif answer.get("ok") is not True and not answer.get("counted"):
            if not older and "unknown field" in str(answer.get("error")):
                raise _OlderDaemon
            self._count_refusal(line)

    def _connect(self, deadline: float) -> None:
        try:
            self._client.connect(deadline)
        except (FileNotFoundError, ConnectionRefusedError):
            if not self._settings.on_demand or time.monotonic() < self._backoff_until:  # one is starting already
                raise
            from recorderd_hook.on_demand import start_daemon

            start_daemon(self._settings, self._client, deadline)

    def _await_witnesses(self, wait_ms: float) -> None:
        """The line is on disk, so nothing that happens here is a reason to spool it."""
        try:
            self._client.answer(time.monotonic() + min(wait_ms, limits.WITNESS_WAIT_MS) / 1000 + 0.25)
        except OSError:
            self._client.close()

    def _count_refusal(self, line: bytes) -> None:
        """Counted in the session at hand, since the refused message's own id may be what is wrong with it."""
        if b'"lost":' not in line:  # counting a refused count would never end
            self.count_lost()

    def close(self) -> None:
        self._client.close()
