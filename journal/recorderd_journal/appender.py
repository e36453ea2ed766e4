"""Redacts events and appends them as chained lines, for the writer and the hook alike."""

from __future__ import annotations

import time

from recorderd_format.native import quote, sha256

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from recorderd_durable.linefile import LineFile
    from recorderd_journal.redaction.redactor import Redactor

# An event before it is written: its type, its content, which is redacted, and its metadata, which no rule may touch.
Draft = tuple[str, "dict[str, Any]", "dict[str, Any]"]
GAP = "journal_gap"
WIRE, WIRE_REDACTED = "wire", "wire_redacted"  # an answer as it was sent; the mark that stands in its place
ANSWERS = ("model_response", "model_error")

# hiveloom splits lines on these.
_LINE_BREAKS = [(character.encode(), b"\\u%04x" % ord(character)) for character in "\x85\u2028\u2029"]


def timestamp() -> str:
    second, micros = divmod(time.time_ns() // 1000, 1_000_000)
    return "%04d-%02d-%02dT%02d:%02d:%02d.%06d+00:00" % (*time.gmtime(second)[:6], micros)  # noqa: UP031  # the fastest


def redact(redactor: Redactor, drafts: list[Draft], encode: Callable[[Any], bytes]) -> list[tuple[str, bytes]]:
    """Each event's type and payload. The rules run on all before any is swept, so order does not matter."""
    contents = [content for _, content, _ in drafts]
    try:
        texts = [encode(content) if content else b"" for content in contents]
    except RecursionError:  # from Python 3.12 on, its parser gives deeper values than its code can walk
        contents = [redactor.apply(content, kind=kind) for kind, content, _ in drafts]  # which cuts their depth
        texts = [encode(content) if content else b"" for content in contents]
    for change in (redactor.apply, redactor.sweep):
        for index, (content, text) in enumerate(zip(contents, texts, strict=True)):
            if text and (changed := change(content, text, drafts[index][0])) is not content and changed != content:
                contents[index], texts[index] = changed, encode(changed)
    for index, (kind, given, _) in enumerate(drafts):
        # It could not be served any more, and may spell the secret in other ways, as log probabilities do.
        if kind in ANSWERS and WIRE in given and contents[index].get(WIRE) != given[WIRE]:
            rest = {name: value for name, value in contents[index].items() if name != WIRE}
            texts[index] = encode(rest | {WIRE_REDACTED: True})
    events = [
        (kind, b"%b,%b" % (encode(metadata)[:-1], text[1:]) if metadata and text else text or encode(metadata))
        for (kind, _, metadata), text in zip(drafts, texts, strict=True)
    ]
    if causes := redactor.left_out:
        events.append((GAP, encode({"left_out": len(causes), "reason": causes[0]})))
        causes.clear()
    return events


class Appender:
    """Not safe for threads. `kept` names the types that are written, if not all are; the others still take a seq."""

    def __init__(
        self,
        file: LineFile,
        names: dict[str, str],
        redactor: Redactor,
        encode: Callable[[Any], bytes],
        kept: frozenset[str] | None = None,
    ) -> None:
        self._file, self._redactor, self._encode, self._kept = file, redactor, encode, kept
        self.set_names(names)
        self._run_id = names["run_id"]
        self.seq = 0
        self.lines = 0
        self.head = ""
        self._synced = (0, "")
        self._lost = 0

    def set_names(self, names: dict[str, str]) -> None:
        """What each line opens with, from now on."""
        self._opening = ("{" + "".join([f'"{name}":{quote(value)},' for name, value in names.items()])).encode()

    def resume(self) -> int:
        """Go on after the file's last whole line. Returns the bytes of a torn line, which are cut off."""
        torn = self._file.cut_torn_tail()
        if last := next(self._file.backwards(), b""):
            digits = last[:1024].partition(b',"seq":')[2].partition(b",")[0]
            self.seq = self.lines = int(digits) + 1 if digits.isdigit() else sum(1 for _ in self._file.forwards())
            self.head = sha256(last).hexdigest()
        self._synced = (self.lines, self.head)
        return torn

    def redact(self, drafts: list[Draft]) -> list[tuple[str, bytes]]:
        return redact(self._redactor, drafts, self._encode)

    def append(self, events: list[tuple[str, bytes]], *, sync: bool = False) -> list[bytes]:
        """Write what `redact` gave, and return the lines. After an `OSError` the next line says how many were lost."""
        lines, stamp = [], timestamp().encode()
        if self._lost:
            events = [(GAP, b'{"events":%d}' % self._lost), *events]
        for kind, payload in events:
            self.seq += 1
            if self._kept is None or kind in self._kept:
                line = b'%b"seq":%d,"timestamp":"%b","type":%b,"prev":"%b","payload":%b}' % (
                    self._opening, self.seq - 1, stamp, quote(kind).encode(), self.head.encode(), payload,
                )  # fmt: skip
                if not line.isascii():
                    for raw, escaped in _LINE_BREAKS:
                        line = line.replace(raw, escaped)
                self.head = sha256(line).hexdigest()
                lines.append(line)
        self.lines += len(lines)
        try:
            self._file.append(b"\n".join([*lines, b""]))
            if sync:
                self._file.sync()
                self._synced = (self.lines, self.head)
        except OSError:  # the file is back at its last sync
            self._lost += self.lines - self._synced[0] - bool(self._lost)
            self.lines, self.head = self._synced
            raise
        self._lost = 0
        return lines

    def vouched(self) -> dict[str, Any]:
        """The fields of a `JournalHead`."""
        return {"run_id": self._run_id, "lines": self.lines, "head": self.head}

    def upcoming_seq(self) -> int:
        return self.seq + bool(self._lost)
