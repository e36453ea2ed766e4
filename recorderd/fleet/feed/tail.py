"""Reads a record's whole lines from where a cursor stands, and checks each against the record's own key."""

from collections.abc import Iterator
from hashlib import sha256
from itertools import chain, islice
from typing import IO, NamedTuple

from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import Failure
from recorderd.audit.verify.gates import LineBatch, RecordHeader, check_lines, split_record, steps_of
from recorderd.audit.verify.reading import LineBlocks
from recorderd.audit.verify.summary import Summary
from recorderd.audit.verify.timeline import Step
from recorderd.fleet.feed.cursor import Position
from recorderd_format import limits, names

_NO_DEMANDS = Demands()
_BATCH_LINES = 128
_ENDS = 32  # that are remembered of a session which was resumed again and again


class FeedLine(NamedTuple):
    id: str  # the line's hash or, if it fails, the digest of its bytes: so no edited line passes for a repeat
    seq: int
    step: Step | None  # None if it cannot be read
    failure: Failure | None


class Tail:
    """Of one file. It remembers where its lines ended, so a long live record is not read again for each new one."""

    def __init__(self, header: RecordHeader, first: bytes) -> None:
        self.header, self.summary = header, Summary.of(header)
        self.record = sha256(first).digest()[:16]
        self.rewind()

    def rewind(self) -> None:
        self.lines = 0
        self._last = b""
        self._offset = 0  # of the end of the last line

    @classmethod
    def of(cls, file: IO[bytes]) -> "Tail | None":
        """None if the file does not start as a record."""
        blocks = iter(LineBlocks(file.read, block_bytes=8 * limits.KIB))
        header, _ = split_record(chain([first := next(blocks, [b""])], blocks))
        return cls(header, first[0]) if header.key else None

    def resumes(self, file: IO[bytes], position: Position) -> bool:
        """Whether the file still ends its part so far as it did. If so, it is left there."""
        if not self._offset or (self.lines, _digest(self._last)) != (position.lines, position.last):
            return False
        file.seek(self._offset - len(self._last) - 1)
        return file.read(len(self._last) + 1) == self._last + b"\n"

    def read(self, file: IO[bytes], pause_at: int = 0) -> Iterator[LineBatch]:
        """The lines from where the file stands, which must be where this does. A batch ends at `pause_at` lines."""
        raws = self._raws(file)
        while batch := list(islice(raws, min(_BATCH_LINES, max(0, pause_at - self.lines) or _BATCH_LINES))):
            start, before = self.lines, self._last
            self.lines, self._last = start + len(batch), batch[-1]
            yield LineBatch(start, before, batch)

    def _raws(self, file: IO[bytes]) -> Iterator[bytes]:
        """A last line that is not whole is still being written, or is torn and will be set aside."""
        blocks = LineBlocks(file.read)
        yield from chain.from_iterable(blocks)
        self._offset += blocks.bytes_read - blocks.unfinished

    @property
    def last(self) -> str:
        return _digest(self._last)

    def checked(self, batch: LineBatch, position: Position) -> Iterator[FeedLine]:
        """`position` is moved past the batch."""
        failure, steps = check_lines(self.header, _NO_DEMANDS, batch)
        event = next((step.event for step in steps_of(LineBatch(0, b"", [batch.before]))), "")
        for number, raw in enumerate(batch.raws):
            seq, own, step = batch.start + number, None, steps[number : number + 1]
            if failure:
                alone = LineBatch(seq, batch.raws[number - 1] if number else batch.before, [raw])
                own, step = check_lines(self.header, _NO_DEMANDS, alone)
            if step and (event, event := step[0].event) == (names.SESSION_END, names.SEAL):
                position.ends = [*position.ends[-_ENDS:], _digest(raw)]
            yield FeedLine(sha256(raw).hexdigest() if own else step[0].hash, seq, step[0] if step else None, own)
        position.session, position.lines, position.last = self.summary.session, seq + 1, _digest(raw)


def _digest(raw: bytes) -> str:
    return sha256(raw).hexdigest()[:24]
