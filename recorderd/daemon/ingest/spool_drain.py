"""Takes in what a hook spooled and could not deliver before its agent ended. The folder was the agent's to write."""

import asyncio
import stat
from collections.abc import Iterator
from pathlib import Path

from recorderd.daemon.ingest.messages import Message, read_message
from recorderd.daemon.ingest.pipeline import Answer, Awaited, Recorder
from recorderd.daemon.store.record import Owner
from recorderd.daemon.tenant import Source
from recorderd_durable.linefile import LineReader
from recorderd_durable.paths import LOSSES_NAME, SPOOL_NAME
from recorderd_format import limits
from recorderd_format.errors import BadData

_AT_ONCE = 64
_MOST_BYTES = 2 * limits.SPOOL_BYTES + limits.MESSAGE_BYTES  # no hook writes more
_MOST_LINES = _MOST_BYTES // 100
_NO_SESSION = "unknown"


async def drain(recorder: Recorder, source: Source, hook_dir: Path, own_uid: int) -> None:
    """Raises `OSError` if the records cannot be written; draining again then doubles no event."""
    junk = 0
    replies: list[Awaited] = []
    for number, (owner, line) in enumerate(_spooled(source, hook_dir)):
        try:
            message = read_message(line, source.last_sender[1] if source.last_sender else _NO_SESSION)
        except BadData:
            message = None
        if not owner or not message or message.ping:
            junk += 1
        else:
            message.late, message.policy = True, None
            replies.append(Awaited())
            recorder.write(message, source, owner, replies[-1])
        if number % _AT_ONCE == 0:
            await _written(replies)
    if junk:
        owner, session_id = source.last_sender or (source.owner(own_uid), _NO_SESSION)
        replies.append(Awaited())
        recorder.write(Message(session_id, lost=junk), source, owner, replies[-1])
    await _written(replies)


def _spooled(source: Source, hook_dir: Path) -> Iterator[tuple[Owner | None, bytes]]:
    """Each line, with the owner of its file. None stands for something that was not read."""
    for name in (SPOOL_NAME, LOSSES_NAME):
        try:
            with LineReader(hook_dir / name) as file:
                status = file.status()
                # A second link could be to a file that only the daemon may read.
                if (
                    not stat.S_ISREG(status.st_mode)
                    or status.st_nlink > 1
                    or source.only_uid not in (None, status.st_uid)
                ):
                    raise PermissionError
                *lines, rest = file.read(0, min(file.size, _MOST_BYTES)).split(b"\n", _MOST_LINES)
        except FileNotFoundError:
            continue
        except OSError:
            yield None, b""
            continue
        owner = source.owner(status.st_uid)
        yield from ((owner, line) for line in lines if line.strip())
        if rest or status.st_size > _MOST_BYTES:
            yield None, b""


async def _written(replies: list[Awaited]) -> None:
    await asyncio.sleep(0)
    answers: list[Answer] = [await reply.future for reply in replies]
    replies.clear()
    for answer in answers:
        if answer.get("retry"):
            raise OSError(answer["error"])
