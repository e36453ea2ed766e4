"""The witness under load from another process, and the token check."""

import asyncio
import json
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import uvloop

from bench.harness import Row, timed
from recorderd_format.canonical import canonical
from recorderd_format.signing import PublicKey, SigningKey
from tests.support.processes import Processes
from tests.support.witness import Witness, head_of

REQUESTS = 20_000
CONNECTIONS = 64
ROUNDS = 3


class Asker(asyncio.Protocol):
    """Sends the next request when the last is answered. Bare, so that the witness is what is measured."""

    def __init__(self, requests: Iterator[bytes], done: asyncio.Future[None]) -> None:
        self._requests, self._done, self._reply = requests, done, b""

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._ask()

    def data_received(self, data: bytes) -> None:
        self._reply += data
        if self._reply.endswith(b"}"):
            if b"x-witness-remembered: true" not in self._reply:
                self._done.set_exception(RuntimeError(f"not remembered: {self._reply!r}"))
                return
            self._reply = b""
            self._ask()

    def _ask(self) -> None:
        if request := next(self._requests, None):
            self._transport.write(request)
        else:
            self._transport.close()
            self._done.set_result(None)


async def ask_all(port: int, requests: list[bytes]) -> float:
    """Requests a second."""
    loop, left, started = asyncio.get_running_loop(), iter(requests), time.perf_counter()
    finished = [loop.create_future() for _ in range(CONNECTIONS)]
    for done in finished:
        await loop.create_connection(lambda done=done: Asker(left, done), "127.0.0.1", port)  # type: ignore[misc]
    await asyncio.gather(*finished)
    return len(requests) / (time.perf_counter() - started)


def requests_for(key: SigningKey, name: str, sessions: int) -> list[bytes]:
    heads = (head_of(key, f"{name} {n % sessions}", 1 + n // sessions) for n in range(REQUESTS))
    bodies = (json.dumps({**head.fields(), "req_sig": head.sign(key)}).encode() for head in heads)
    start = b"POST /v1/witness HTTP/1.1\r\nHost: witness\r\nContent-Type: application/json\r\n"
    return [start + b"Content-Length: %d\r\n\r\n" % len(body) + body for body in bodies]


def floor(key: SigningKey, times: int = 5000) -> float:
    message = canonical(head_of(key).fields())
    public, signature = PublicKey(key.public_key), key.sign(message)
    return times / timed(lambda: [public.signed(message, signature) and key.sign(message) for _ in range(times)])


def rows(folder: Path) -> Iterator[Row]:
    key = SigningKey(os.urandom(32))
    with Processes() as processes:
        witness = Witness(processes, folder / "witness")
        for sessions in (32, 10_000):
            rounds = [
                (uvloop.run(ask_all(witness.port, requests_for(key, f"{sessions} {turn}", sessions))), floor(key))
                for turn in range(ROUNDS)
            ]
            rate, base = map(statistics.median, zip(*rounds, strict=True))
            work = f"Witness, remembering durably, {sessions:,} sessions"
            yield Row(work, rate, "/s", "a loop of verify + sign", base, at_least=0.5)
