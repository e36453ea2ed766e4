"""Gets each message into the record exactly once and in order: now if the daemon answers, else through the spool."""

from __future__ import annotations

import os
import time

from recorderd_durable.paths import LOSSES_NAME, SPOOL_NAME
from recorderd_durable.unix_socket import SocketClient
from recorderd_format import limits
from recorderd_format.canonical import canonical

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_hook.settings import HookSettings
    from recorderd_hook.spool import Route, Spool

_BATCH = 128  # spooled messages sent before their answers are read; they share the daemon's syncs
_BACKOFF_SECONDS = 2.0  # after a timeout, so that a stream does not wait for every event
_LAST_LOCK_WAIT = 2.0  # for a spool that another hook holds, when the daemon is away as well


def _route_of(message: dict[str, Any]) -> Route:
    return {"session_id": "", **{name: message[name] for name in ("session_id", "policy", "root") if name in message}}


class Delivery:
    def __init__(self, settings: HookSettings) -> None:
        self._settings = settings
        self._client = SocketClient(*settings.sockets)
        self._spool_file = os.path.join(settings.spool_dir, SPOOL_NAME)
        self._losses_file = os.path.join(settings.spool_dir, LOSSES_NAME)
        self._unspooled: dict[str, dict[str, Any]] = {}  # losses that could not even be written down
        self._backoff_until = 0.0
        self._route = _route_of({})  # of the latest message

    @property
    def _spool(self) -> Spool:
        from recorderd_hook.spool import Spool

        return Spool(self._settings.spool_dir)

    def deliver(self, message: dict[str, Any], deadline: float) -> None:
        """Raises `OSError` only if the message was neither delivered nor spooled."""
        self._route = _route_of(message)
        message["id"] = os.urandom(12).hex()
        disconnected = False
        try:
            if time.monotonic() >= self._backoff_until:
                if self.pending():
                    self.flush(deadline)
                self._send([canonical({**message, "progress": True})], deadline, [])
                return
        except TimeoutError:
            self._backoff_until = time.monotonic() + _BACKOFF_SECONDS
        except OSError as error:
            disconnected = isinstance(error, ConnectionResetError | BrokenPipeError)
        self._spool_or_send(message, deadline)
        if disconnected:  # the daemon is restarting, and this may be the session's last hook
            try:
                self.flush(deadline)
            except OSError:
                pass

    def _spool_or_send(self, message: dict[str, Any], deadline: float) -> None:
        """Being out of order, or past the deadline, is better than being lost."""
        from contextlib import suppress  # not on the usual path

        with suppress(OSError):
            return self._spool.add(message, self._route)
        with suppress(OSError):
            return self._send([canonical({**message, "late": True})], deadline, [])
        try:
            return self._spool.add(message, self._route, wait=_LAST_LOCK_WAIT)
        except OSError:
            self._remember_loss()
            raise

    def count_lost(self) -> None:
        """In the session last seen, or else in the next."""
        try:
            self._spool.count_lost(self._route)
        except OSError:
            self._remember_loss()

    def _remember_loss(self) -> None:
        self._unspooled.setdefault(self._route["session_id"], {**self._route, "lost": 0})["lost"] += 1

    def pending(self) -> bool:
        return os.access(self._spool_file, os.F_OK) or os.access(self._losses_file, os.F_OK) or bool(self._unspooled)

    def flush(self, deadline: float) -> None:
        """Deliver all that waits, or raise `OSError` having delivered some."""
        self._connect(deadline)
        for session_id, loss in list(self._unspooled.items()):
            if session_id or self._route["session_id"]:
                self._send([canonical(loss if session_id else loss | self._route)], deadline, [])
                del self._unspooled[session_id]
        if not self.pending():
            return
        spool = self._spool
        with spool.delivering(wait=max(0, deadline - time.monotonic())):
            self._drain(spool, deadline)
            if os.access(self._losses_file, os.F_OK):
                spool.queue_losses(self._route)
                self._drain(spool, deadline)

    def _drain(self, spool: Spool, deadline: float) -> None:
        while os.access(self._spool_file, os.F_OK):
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
        try:
            try:
                self._client.send(b"\n".join(lines) + b"\n", deadline)
            except (FileNotFoundError, ConnectionRefusedError):
                self._connect(deadline)
                self._client.send(b"\n".join(lines) + b"\n", deadline)
            for line in lines:
                answer = self._client.answer(deadline)
                if "wait_ms" in answer:
                    self._await_witnesses(answer["wait_ms"])
                elif answer.get("retry"):
                    raise OSError(answer.get("error"))
                elif answer.get("ok") is not True and not answer.get("counted"):
                    self._count_refusal(line)
                answered.append(line)
        except BaseException:
            self._client.close()  # an answer that comes later must not be taken for the next message's
            raise

    def _connect(self, deadline: float) -> None:
        try:
            self._client.connect(deadline)
        except (FileNotFoundError, ConnectionRefusedError):
            if not self._settings.on_demand:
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
