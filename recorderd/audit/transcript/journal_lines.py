"""A journal's lines by number: where each lies, and whether the record vouches for it."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from recorderd.audit.disclosure.journal_binding import fingerprints_of, of_pruned_journals
from recorderd.audit.transcript.shapes import mapping
from recorderd.audit.verify.timeline import Step
from recorderd_format.lines import format_time
from recorderd_journal.reader import JournalReader, LazyEvent, loads, run_id_of

_DIGEST_BYTES = 32


class JournalLines:
    """Go through `scan` once. Lines are numbered from 0, without those that cannot be read."""

    def __init__(self, path: Path, keys: Sequence[bytes], gateways_heads: Mapping[str, str]) -> None:
        self.path, self.keys, self._gateways_heads = path, keys, gateways_heads
        self.vouched = 0  # so many lines are as the record saw them
        self.heads: dict[int, int] = {}  # the last line under each `JournalHead`, by its seq
        self.faults: list[str] = []
        self._ends, self._sizes, self._digests = array("q"), array("q"), bytearray()

    def __len__(self) -> int:
        return len(self._ends)

    def scan(self, heads: Sequence[Step]) -> Iterator[tuple[int, LazyEvent, JournalReader]]:
        waiting: dict[str, list[Step]] = {}
        for step in heads:
            if expected := step.fingerprints().get("event_fields"):
                waiting.setdefault(expected, []).append(step)
        reader, run_id = JournalReader(self.path), run_id_of(self.path)
        gateways = self._gateways_heads.get(run_id or "")
        for number, event in enumerate(reader):
            self._ends.append(reader.offset)
            self._sizes.append(len(reader.line))
            self._digests += bytes.fromhex(reader.head)
            if (waiting or gateways) and reader.chain.ok and reader.chain.chained:
                head = {"run_id": run_id, "lines": reader.lines, "head": reader.head}
                for found in (found for key in self.keys for found in fingerprints_of(key, head)):
                    if found == gateways:
                        self.vouched, gateways = number + 1, None
                    for step in waiting.pop(found, ()):
                        self.vouched, self.heads[step.seq] = number + 1, number
            yield number, event, reader
        left = {expected: {"t": format_time(steps[0].at_ms)} for expected, steps in waiting.items()}
        unmatched = left.keys() - of_pruned_journals(left, self.path, self.keys)
        if not reader.chain.ok:
            self.faults.append(f"The journal is {reader.chain.summary()}.")
        elif gateways:
            self.faults.append("The journal does not match the boundary record: it was edited, cut or chained again.")
        elif unmatched:
            self.faults.append(
                f"The journal does not match the record at line {min(waiting[one][0].seq for one in unmatched)}'s "
                f"JournalHead: it was edited, cut or chained again{'' if self.vouched else ', or the key is another'}."
            )

    def payload(self, number: int) -> dict[str, Any] | None:
        """None if the line is no longer what was scanned."""
        start = self._ends[number - 1] if number else 0
        try:
            with self.path.open("rb", buffering=0) as file:
                file.seek(start)
                line = file.read(self._ends[number] - start).rstrip(b"\r\n")[-self._sizes[number] :]
        except FileNotFoundError:
            return None
        if sha256(line).digest() != self._digests[number * _DIGEST_BYTES : (number + 1) * _DIGEST_BYTES]:
            return None
        return dict(mapping(loads(line).get("payload")))
