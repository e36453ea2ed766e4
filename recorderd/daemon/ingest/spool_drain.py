"""Takes in what a hook spooled and could not deliver before its agent ended. The folder was the agent's to write."""

import asyncio
import os
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from recorderd.daemon.ingest.messages import Message, read_message
from recorderd.daemon.ingest.pipeline import Pipeline
from recorderd.daemon.ingest.refusals import NO_SESSION, loss_of
from recorderd.daemon.ingest.sequencer import FutureReply
from recorderd.daemon.tenant import Role, Sender, Tenant
from recorderd_durable.linefile import LineReader
from recorderd_durable.paths import LOSSES_NAME, SPOOL_NAME
from recorderd_format import limits
from recorderd_format.errors import BadData

_AT_ONCE = 64
_MOST_BYTES = 2 * limits.SPOOL_BYTES + limits.MESSAGE_BYTES  # no hook writes more
_MOST_LINES = _MOST_BYTES // 100
# `recorderd-hook --flush`, in a process of its own: the agent's side never runs in the one that holds the keys.
_FLUSH = [sys.executable, "-E", "-P", "-c", "from recorderd_hook.main import main; main()", "--flush"]


async def drain(pipeline: Pipeline, tenant: Tenant, hook_dir: Path, own_uid: int) -> None:
    """Raises `OSError` if the records cannot be written; draining again then doubles no event."""
    unreadable, share = 0, pipeline.shares.of(tenant.sandbox_id or own_uid)
    replies: list[FutureReply] = []
    for number, (sender, line) in enumerate(_spooled(tenant, hook_dir)):
        try:
            message = read_message(line, tenant.last_session[1] if tenant.last_session else NO_SESSION)
        except BadData:
            message = None
        if sender and not message and (loss := loss_of(line)):
            loss.late, loss.policy = True, None
            replies.append(FutureReply())
            pipeline.refusals.count(loss, sender, replies[-1], "")
        elif not sender or not message or message.ping:
            unreadable += 1
        else:
            message.late, message.policy = True, None
            replies.append(FutureReply())
            async with share.turn():
                pipeline.submit(message, sender, replies[-1])
        if number % _AT_ONCE == 0:
            await _written(replies)
    if unreadable:
        sender, session_id = tenant.last_session or (tenant.sender(Role.HOOK, own_uid), NO_SESSION)
        replies.append(FutureReply())
        pipeline.submit(Message(session_id, lost=unreadable), sender, replies[-1])
    await _written(replies)
    await pipeline.refusals.write_all(tenant)


def _spooled(tenant: Tenant, hook_dir: Path) -> Iterator[tuple[Sender | None, bytes]]:
    """Each line, with its file's owner as the sender. None stands for something that was not read."""
    for name in (SPOOL_NAME, LOSSES_NAME):
        try:
            with LineReader(hook_dir / name) as file:
                status = file.status()
                # A second link could be to a file that only the daemon may read.
                plain = stat.S_ISREG(status.st_mode) and status.st_nlink <= 1
                if not plain or tenant.only_uid not in (None, status.st_uid):
                    raise PermissionError
                *lines, rest = file.read(0, min(file.size, _MOST_BYTES)).split(b"\n", _MOST_LINES)
        except FileNotFoundError:
            continue
        except OSError:
            yield None, b""
            continue
        sender = tenant.sender(Role.HOOK, status.st_uid)
        yield from ((sender, line) for line in lines if line.strip())
        if rest or status.st_size > _MOST_BYTES:
            yield None, b""


async def _written(replies: list[FutureReply]) -> None:
    await asyncio.sleep(0)
    answers = [await reply for reply in replies]
    replies.clear()
    for answer in answers:
        if answer.get("retry"):
            raise OSError(answer["error"])


class SpoolFlusher:
    """For an on-demand daemon: a session's last hook may have spooled while it was starting."""

    def __init__(self, socket: Path, hook_dir: Path) -> None:
        self._hook_dir = hook_dir
        self._command = [*_FLUSH, f"--socket={socket}", f"--hook-dir={hook_dir}"]
        self._losses = b""  # those of no session stay in their file, and must not start a process each time

    async def flush(self) -> None:
        before, self._losses = self._losses, b""
        with suppress(OSError):
            with LineReader(self._hook_dir / LOSSES_NAME) as file:
                self._losses = file.read(0, min(file.size, limits.SPOOL_BYTES))
        if os.path.exists(self._hook_dir / SPOOL_NAME) or self._losses not in (b"", before):
            with suppress(OSError):
                hook = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
                while hook.poll() is None:
                    await asyncio.sleep(0.01)
