"""Undoes `Content-Encoding` on a copy of a body, in pieces of bounded size."""

import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PIECE = 2**20

Decoder = Callable[[bytes], Iterator[bytes]]


def decoder(content_encoding: str) -> Decoder:
    """Raises `LookupError` for an unknown encoding."""
    names = [name for name in content_encoding.lower().replace(",", " ").split() if name != "identity"]
    steps = [_DECODERS[name]() for name in reversed(names)]

    def decode(chunk: bytes, step: int = 0) -> Iterator[bytes]:
        if step == len(steps):
            yield chunk
        else:
            for piece in steps[step](chunk):
                yield from decode(piece, step + 1)

    return decode


def _frames(new: Callable[[], Any]) -> Decoder:
    """A gzip or zstd body may be several frames, each with a decompressor of its own."""
    state = new()

    def decode(chunk: bytes) -> Iterator[bytes]:
        nonlocal state
        while True:
            piece = state.decompress(chunk, _PIECE)
            yield piece
            if state.eof:
                chunk, state = state.unused_data, new()
            else:
                chunk = getattr(state, "unconsumed_tail", b"")  # zstd keeps it inside
            if not chunk and not piece:
                return

    return decode


def _zlib() -> Decoder:
    return _frames(lambda: zlib.decompressobj(zlib.MAX_WBITS | 32))  # with either header


def _brotli() -> Decoder:
    import brotli

    state = brotli.Decompressor()

    def decode(chunk: bytes) -> Iterator[bytes]:
        while piece := state.process(chunk, output_buffer_limit=_PIECE):
            yield piece
            chunk = b""

    return decode


_DECODERS: dict[str, Callable[[], Decoder]] = {
    "gzip": _zlib,
    "x-gzip": _zlib,
    "deflate": _zlib,
    "br": _brotli,
    "zstd": lambda: _frames(zstd.ZstdDecompressor),
}
