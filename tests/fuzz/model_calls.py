"""What passes the gateway: requests, answers whole or streamed, and their encodings."""

import gzip
import json
import zlib
from contextlib import suppress

import brotli
import msgspec

from recorderd_gateway import encodings
from recorderd_journal.providers.answers import AnswerReader
from recorderd_journal.providers.apis import CODECS, read_request
from recorderd_journal.providers.wire import Wire, served
from recorderd_journal.reader import loads
from recorderd_journal.values import encode
from tests.fuzz.target import as_bytes, target
from tests.support import model_apis

APIS = model_apis.messages, model_apis.chat, model_apis.responses, model_apis.gemini  # in the order of CODECS
ASKED = {"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]}
ENCODERS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": lambda body: brotli.compress(body, quality=1),
    "zstd": encodings.zstd.compress,
}


def in_pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@target(
    {"model": "m", "system": "s", "messages": [ASKED], "tools": [{"name": "t"}], "mcp_servers": [{"api_key": "k"}]},
    {"model": "m", "instructions": "s", "input": [ASKED], "stream": True},
    {"model": "m", "input": "Hi"},
    {"systemInstruction": {"parts": [{"text": "s"}]}, "contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
)
def requests(data):
    """Each codec gives any body back as it was."""
    try:
        body = loads(data)
    except (ValueError, RecursionError):
        return
    for codec in CODECS.values() if isinstance(body, dict) else ():
        assert json.dumps(codec.join(codec.split(body)), sort_keys=True) == json.dumps(body, sort_keys=True)
        read_request(codec, body)


def scripted_answers():
    for number, api in enumerate(APIS):
        for step in ("Zwei ✓", [("add", {"a": 1})]):
            whole, events = api(step, {"model": "m"})
            yield from (
                bytes([number]) + as_bytes(form) for form in (whole, "".join(map(model_apis.event_text, events)))
            )


@target(scripted_answers, b'\1data: {"choices": [{"index": 0, "delta": {"content": 0}}]}\n\n')
def answers(data):
    """An answer is the same however it is cut, and when it is served again from the journal."""

    def read(pieces):
        codec, wire = list(CODECS.values())[sum(data[:1]) % len(CODECS)](), Wire()
        reader = AnswerReader(codec, wire)
        with suppress(Exception):  # which the gateway records as a gap
            for piece in pieces:
                reader.feed(piece)
            reader.end()
            return encode(msgspec.to_builtins(codec.answer())), wire.kept()
        return None, None

    answer, kept = read([data[1:]])
    assert read(in_pieces(data[1:], 1 + len(data) % 61))[0] == answer
    if kept:
        assert read([served(loads(encode(kept)), {})[1]])[0] == answer


@target(b"data: {}\n\n" * 9, *(compress(b"data: {}\n\n" * 9) for compress in ENCODERS.values()))
def content_encodings(data):
    """As a body, it comes back whole. As an encoded one, it is refused or comes in pieces of bounded size."""
    for name, compress in ENCODERS.items():
        decode, frames = encodings.decoder(name), 1 if name == "br" else 2
        pieces = in_pieces(compress(data) * frames, 1 + len(data) % 61)
        assert b"".join(part for piece in pieces for part in decode(piece)) == data * frames
        with suppress(zlib.error, brotli.error, encodings.zstd.ZstdError):
            for _, part in zip(range(8), encodings.decoder(name)(data), strict=False):
                assert len(part) <= 2**21
