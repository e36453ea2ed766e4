"""The Python API, one event at a time, each on disk before the call returns."""

import asyncio
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.harness import Row, medians
from recorderd import AsyncSession, Journal, Session
from recorderd_durable.linefile import LineFile
from recorderd_format.signing import SigningKey
from tests.support.daemon import Daemon
from tests.support.processes import Processes

CALLS = 100  # of two events each
INPUT, RESULT = {"file_path": "src/app.py"}, {"text": "a line of the file\n" * 50}


def sign_and_sync(file: LineFile) -> Callable[[], None]:
    key, line = SigningKey(os.urandom(32)), b"x" * 700 + b"\n"

    def work() -> None:
        for _ in range(2 * CALLS):
            key.sign(line)
            file.append(line)
            file.sync()

    return work


def calls(session: Session) -> None:
    for _ in range(CALLS):
        with session.tool("Read", INPUT) as call:
            call.result = RESULT


async def async_calls(session: AsyncSession) -> None:
    for _ in range(CALLS):
        async with session.tool("Read", INPUT) as call:
            call.result = RESULT


def rows(folder: Path) -> Iterator[Row]:
    with Processes() as processes, LineFile(folder / "floor") as file, asyncio.Runner() as loop:
        daemon = Daemon(processes, folder, policy={"paths": ["**"]})
        where = {"socket": daemon.socket, "hook_dir": daemon.hook_dir}
        awaited = AsyncSession(**where)
        with (
            Session(**where) as plain,
            Session(journal=Journal("h", trace_dir=folder), **where) as journaled,
            awaited.sync,
        ):
            works = {
                "`Session`, one event": lambda: calls(plain),
                "`Session` with a `Journal`": lambda: calls(journaled),
                "`AsyncSession`": lambda: loop.run(async_calls(awaited)),
            }
            floor, *figures = (1000 * s / (2 * CALLS) for s in medians(sign_and_sync(file), *works.values(), times=15))
    for work, figure in zip(works, figures, strict=True):
        yield Row(work, figure, "ms", "sign + `fdatasync`", floor, at_most=2.5)
