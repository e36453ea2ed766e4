"""Reads an answer from the bytes of a response, however they are cut into chunks."""

import re
from typing import Any

from recorderd_journal.providers.codec import Codec
from recorderd_journal.providers.wire import DONE, Wire
from recorderd_journal.reader import loads

_LINE_END = re.compile(rb"\r\n|\r|\n")


class AnswerReader:
    """Feed it the body, decompressed. Its first byte tells JSON from server-sent events."""

    def __init__(self, codec: Codec, wire: Wire | None = None) -> None:
        self._codec, self._wire = codec, wire
        self._unread = bytearray()
        self._data: list[bytes] = []  # the lines of the event at hand
        self._is_json: bool | None = None
        self._after_cr = False

    def feed(self, chunk: bytes) -> None:
        if self._after_cr and chunk:
            chunk, self._after_cr = chunk.removeprefix(b"\n"), False
        if self._is_json is None and (start := chunk.lstrip()[:1]):
            self._is_json = start in b"{["
        self._unread += chunk
        if self._is_json is False and (b"\n" in chunk or b"\r" in chunk):
            *lines, rest = _LINE_END.split(self._unread)
            self._unread, self._after_cr = bytearray(rest), chunk.endswith(b"\r")
            for line in lines:
                self._read_line(bytes(line))

    def end(self) -> None:
        """The body is over, and whole."""
        unread, self._unread = bytes(self._unread), bytearray()
        if not self._is_json:
            self._read_line(unread)
            self._read_line(b"")
        elif isinstance(body := loads(unread), list):  # Gemini's stream, without `alt=sse`
            for event in body:
                self._read_event(event)
            if self._wire:
                self._wire.is_array = True
        else:
            self._codec.read_body(body)
            if self._wire:
                self._wire.add_body(body)

    def _read_event(self, event: Any) -> None:
        if event == DONE:
            self._codec.complete = self._codec.ended = True
        else:
            self._codec.read_event(event)
        if self._wire:
            self._wire.add_event(event)

    def _read_line(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            self._data.append(line[5:])
        elif not line and self._data:
            data, self._data = b"\n".join(self._data).strip(), []
            if data:
                self._read_event(DONE if data == DONE.encode() else loads(data))
