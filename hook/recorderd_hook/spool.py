"""Messages that wait for the daemon, oldest first, and the count of those that were lost. Neither holds content."""

from __future__ import annotations

import os

from recorderd_durable import files
from recorderd_durable.linefile import LineFile, LineReader
from recorderd_durable.lock import Lock
from recorderd_durable.paths import LOSSES_NAME, SPOOL_NAME
from recorderd_format import limits
from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import BadData

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Route = dict[str, str]  # the fields of a message that choose its record: `session_id`, and perhaps `policy`
_NEXT_SESSION: Route = {"session_id": ""}  # whichever session reports next
_MOST_BYTES = 2 * limits.SPOOL_BYTES + limits.MESSAGE_BYTES  # no hook writes more
_LOCK_WAIT = 0.15  # the lock is held for one write


class Spool:
    def __init__(self, hook_dir: files.StrPath) -> None:
        self._folder = hook_dir
        self._messages = os.path.join(hook_dir, SPOOL_NAME)
        self._losses = os.path.join(hook_dir, LOSSES_NAME)

    def add(self, message: dict[str, Any], route: Route, wait: float = _LOCK_WAIT) -> None:
        """Keep a message, or count it as lost if the spool is full."""
        with self._locked(wait):
            if not self._append(canonical({**message, "late": True}) + b"\n", limits.SPOOL_BYTES):
                self._count(route)
            elif os.access(self._losses, os.F_OK):
                self._assign_losses(route)
        self._sync()

    def _assign_losses(self, route: Route) -> None:
        """This is the next session to report, and the daemon may take in the spool before another hook runs."""
        losses = self._read_losses()
        if "" in losses and route["session_id"] not in losses:
            losses[route["session_id"]] = losses.pop("") | route
            self._write_losses(losses)

    def count_lost(self, route: Route) -> None:
        with self._locked():
            self._count(route)

    def queue_losses(self, current: Route) -> None:
        """Turn the counts into messages. A crash in between leaves both, under one id, so they count once."""
        with self._locked():
            losses = self._read_losses()
            for session in [session for session in losses if session or current["session_id"]]:
                message = {**losses.pop(session), **({} if session else current), "late": True}
                self._append(canonical(message) + b"\n", 2 * limits.SPOOL_BYTES)
            self._sync()
            self._write_losses(losses)

    def delivering(self, wait: float) -> Lock:
        """Whoever calls `oldest` and `drop` holds this, so that the order is kept. Others can still `add`."""
        return Lock(os.path.join(self._folder, "delivery.lock"), wait)

    def oldest(self) -> list[bytes]:
        if not os.path.exists(self._messages):
            return []
        with LineReader(self._messages) as spool:
            spool.size = min(spool.size, _MOST_BYTES)
            return [line for line, _ in zip(spool.forwards(), range(limits.SPOOL_ROUND), strict=False)]

    def drop(self, delivered: list[bytes]) -> None:
        """Forget the oldest messages. A crash before this sends them again, and the daemon knows their ids."""
        with self._locked(), LineReader(self._messages) as spool:
            rest = spool.read(sum(len(line) + 1 for line in delivered), min(spool.size, _MOST_BYTES))
            if b"\n" in rest:
                files.replace(self._messages, rest, self._mode())
                return
            if rest:
                self._count(_NEXT_SESSION)  # a hook died while it wrote this
            files.remove(self._messages)

    def backlog(self) -> tuple[int, int]:
        """How many events wait, and how many were lost that no record counts yet."""
        lost = sum(message["lost"] for message in self._read_losses().values())
        if not os.path.exists(self._messages):
            return 0, lost
        with LineReader(self._messages) as spool:
            return sum(1 for _ in spool.forwards()), lost

    def _locked(self, wait: float = _LOCK_WAIT) -> Lock:
        files.make_dir(self._folder)
        return Lock(os.path.join(self._folder, "spool.lock"), wait)

    def _mode(self) -> int:
        # A sandbox's folder belongs to the daemon, which reads the spool when the sandbox closes.
        return 0o600 if os.stat(self._folder).st_uid == os.geteuid() else 0o644

    def _append(self, line: bytes, max_bytes: int) -> bool:
        with LineFile(self._messages, wait=_LOCK_WAIT) as spool:
            if not spool.size:
                os.chmod(self._messages, self._mode())
            if spool.size + len(line) > max_bytes:
                return False
            # A torn line is closed off: the daemon refuses it, and so it is counted as lost.
            spool.append(b"\n" + line if spool.torn_tail() else line)
        return True

    def _sync(self) -> None:
        """Apart from the write, so that hooks do not queue for each other's syncs."""
        try:
            files.sync_path(self._messages)
            files.sync_path(self._folder)
        except FileNotFoundError:
            pass  # delivered already

    def _count(self, route: Route) -> None:
        losses = self._read_losses()
        if route["session_id"] not in losses and len(losses) >= limits.LOST_SESSIONS:
            route = _NEXT_SESSION
        message = losses.setdefault(route["session_id"], {**route, "id": os.urandom(12).hex(), "lost": 0})
        message["lost"] += 1
        self._write_losses(losses)

    def _read_losses(self) -> dict[str, dict[str, Any]]:
        try:
            with LineReader(self._losses) as losses:
                losses.size = min(losses.size, _MOST_BYTES)
                return {message["session_id"]: message for message in map(parse, losses.forwards())}
        except FileNotFoundError:
            return {}
        except (BadData, KeyError, TypeError):  # someone else wrote it: at least one event is unaccounted for
            return {"": {"session_id": "", "id": os.urandom(12).hex(), "lost": 1}}

    def _write_losses(self, losses: dict[str, dict[str, Any]]) -> None:
        if losses:
            lines = b"".join(canonical(message) + b"\n" for message in losses.values())
            files.replace(self._losses, lines, self._mode())
        elif os.path.exists(self._losses):
            files.remove(self._losses)
