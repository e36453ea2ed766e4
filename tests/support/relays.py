"""Both ends of the gateway at the level of bytes, and a sink that remembers."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from yarl import URL

QUESTION = {"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
EVENTS = [
    {"type": "message_start", "message": {"model": "claude-sonnet-4-5", "usage": {"input_tokens": 7}}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
    {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "id": "t1", "name": "Read"}},
    {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": '{"a": 1}'}},
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 3}},
    {"type": "message_stop"},
]
PIECES = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in EVENTS]
STREAM = b"".join(PIECES)
CHUNKED = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def response(body=STREAM, status="200 OK", headers=()):
    lines = [f"HTTP/1.1 {status}", *headers, f"Content-Length: {len(body)}", "", ""]
    return "\r\n".join(lines).encode() + body


@dataclass
class Message:
    first: str
    headers: list
    body: bytes = b""

    @property
    def status(self):
        return int(self.first.split()[1])

    def header(self, wanted):
        return next((value for name, value in self.headers if name.lower() == wanted), None)


async def read_head(reader):
    first, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
    return Message(first, [tuple(line.split(": ", 1)) for line in lines])


async def read_chunk(reader):
    return (await reader.readexactly(int(await reader.readuntil(b"\r\n"), 16) + 2))[:-2]


async def read_message(reader):
    message = await read_head(reader)
    if message.header("transfer-encoding"):
        while piece := await read_chunk(reader):
            message.body += piece
    else:
        message.body = await reader.readexactly(int(message.header("content-length") or 0))
    return message


class RawUpstream:
    """`answer` is the bytes to send, or a coroutine function of the reader and writer."""

    def __init__(self):
        self.answer = response()
        self.requests = []
        self.url = ""

    async def serve(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while not writer.is_closing():
                self.requests.append(await read_message(reader))
                if callable(self.answer):
                    await self.answer(reader, writer)
                else:
                    writer.write(self.answer)
        writer.close()


@asynccontextmanager
async def raw_upstream(tls=None):
    upstream = RawUpstream()
    server = await asyncio.start_server(upstream.serve, "127.0.0.1", 0, ssl=tls, backlog=512, limit=2**20)
    upstream.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield upstream
    finally:
        server.close()


async def send(base, target="/v1/messages", body=None, headers=(), method="POST", unix=None):
    """Returns the reader and the writer."""
    url, body = URL(base), json.dumps(QUESTION).encode() if body is None else body
    reader, writer = await (
        asyncio.open_unix_connection(unix) if unix else asyncio.open_connection(url.host, url.port, limit=2**20)
    )
    length = [f"Content-Length: {len(body)}"] if body else []
    lines = [f"{method} {url.raw_path.rstrip('/')}{target} HTTP/1.1", "Host: gateway", *headers, *length, "", ""]
    writer.write("\r\n".join(lines).encode("latin-1") + body)
    return reader, writer


async def ask(*arguments, **options):
    reader, writer = await send(*arguments, **options)
    try:
        return await read_message(reader)
    finally:
        writer.close()


class KeptCalls:
    def __init__(self):
        self.begun, self.ended, self.gaps, self.closed = [], [], [], False

    def begin(self, call):
        self.begun.append(call)

    def end(self, call, answer):
        self.ended.append((call, answer))

    def gap(self, why):
        self.gaps.append(why)

    def close(self):
        self.closed = True
