"""Messages that wait for the daemon, oldest first, and the count of those that were lost. Neither holds content."""

from __future__ import annotations

import os

from recorderd_durable import files
from recorderd_durable.linefile import LineFile, LineReader
from recorderd_durable.lock import Lock
from recorderd_format import limits
from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import BadData
from recorderd_hook.settings import LOSSES_NAME, SPOOL_NAME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PATIENCE = 2.0  # the lock is held for one write and sync, but many hooks may queue for it


class Spool:
    def __init__(self, hook_dir: files.StrPath) -> None:
        self._folder = hook_dir
        self._messages = os.path.join(hook_dir, SPOOL_NAME)
        self._losses = os.path.join(hook_dir, LOSSES_NAME)

    def add(self, message: dict[str, Any]) -> None:
        """Keep a message, or count it as lost if the spool is full."""
        line = canonical({**message, "late": True}) + b"\n"
        with self._changing():
            if not self._append(line, limits.SPOOL_BYTES):
                self._count(message["session_id"], message.get("lost", 1))

    def count_lost(self, session_id: str, count: int = 1) -> None:
        """An empty `session_id` stands for whichever session reports next."""
        with self._changing():
            self._count(session_id, count)

    def queue_losses(self, session_id: str) -> None:
        """Turn the counts into messages. A crash in between leaves both, under one id, so they count once."""
        with self._changing():
            losses = self._read_losses()
            for session in [session for session in losses if session or session_id]:
                message = {**losses.pop(session), "session_id": session or session_id, "late": True}
                self._append(canonical(message) + b"\n", 2 * limits.SPOOL_BYTES)
            self._write_losses(losses)

    def delivering(self, wait: float) -> Lock:
        """Whoever calls `oldest` and `drop` holds this, so that the order is kept. Others can still `add`."""
        return Lock(os.path.join(self._folder, "delivery.lock"), wait)

    def oldest(self) -> list[bytes]:
        lines = []
        if os.path.exists(self._messages):
            with LineReader(self._messages) as spool:
                lines = [line for line, _ in zip(spool.forwards(), range(limits.SPOOL_ROUND), strict=False)]
        return lines

    def drop(self, delivered: list[bytes]) -> None:
        """Forget the oldest messages. A crash before this sends them again, and the daemon knows their ids."""
        with self._changing(), LineReader(self._messages) as spool:
            rest = spool.read(sum(len(line) + 1 for line in delivered), spool.size)
            if b"\n" in rest:
                files.replace(self._messages, rest, self._mode())
                return
            if rest:
                self._count("", 1)  # a hook died while it wrote this
            files.remove(self._messages)

    def backlog(self) -> tuple[int, int]:
        """How many events wait, and how many were lost that no record counts yet."""
        lost = sum(message["lost"] for message in self._read_losses().values())
        if not os.path.exists(self._messages):
            return 0, lost
        with LineReader(self._messages) as spool:
            return sum(1 for _ in spool.forwards()), lost

    def _changing(self) -> Lock:
        files.make_dir(self._folder)
        return Lock(os.path.join(self._folder, "spool.lock"), _PATIENCE)

    def _mode(self) -> int:
        # A sandbox's folder belongs to the daemon, which reads the spool when the sandbox closes.
        return 0o600 if os.stat(self._folder).st_uid == os.geteuid() else 0o644

    def _append(self, line: bytes, most: int) -> bool:
        with LineFile(self._messages, wait=_PATIENCE) as spool:
            if not spool.size:
                os.chmod(self._messages, self._mode())
            if spool.size + len(line) > most:
                return False
            # A torn line is closed off: the daemon refuses it, and so it is counted as lost.
            spool.append(b"\n" + line if spool.torn_tail() else line)
            spool.sync()
        return True

    def _count(self, session_id: str, count: int) -> None:
        losses = self._read_losses()
        if session_id not in losses and len(losses) >= limits.LOST_SESSIONS:
            session_id = ""
        message = losses.setdefault(session_id, {"session_id": session_id, "id": os.urandom(12).hex(), "lost": 0})
        message["lost"] += count
        self._write_losses(losses)

    def _read_losses(self) -> dict[str, dict[str, Any]]:
        try:
            with LineReader(self._losses) as losses:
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
