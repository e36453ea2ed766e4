"""One record as a transcript. Making it reads the journal once; a window then reads only its own lines.

transcript = Transcript(verdict, view.steps(file), find_journal(verdict, journal_dir))
window = transcript.window(0, 100, observed=partial(view.observations, file))
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from recorderd.audit.collection.placement import Placed
from recorderd.audit.disclosure.document import fingerprint_keys
from recorderd.audit.disclosure.journal_binding import journal_of
from recorderd.audit.transcript.contents import Contents
from recorderd.audit.transcript.cost import Cost
from recorderd.audit.transcript.entries import Kind, TranscriptEntry, TranscriptTurn, Window
from recorderd.audit.transcript.journal_lines import JournalLines
from recorderd.audit.transcript.journal_map import JournalMap
from recorderd.audit.transcript.outline import Outline
from recorderd.audit.verify.storage import FOLDERS, Storage
from recorderd.audit.verify.summary import Summary
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.usage import Usage
from recorderd.audit.verify.verdict import Verdict
from recorderd_format import limits, names
from recorderd_format.text import some
from recorderd_format.transcript_totals import TranscriptTotals

# Given a first and a last seq: what was observed, each with the seq of the step that it stands under or after
Observed = Callable[[int, int], Iterable[tuple[int, Placed]]]
_READ_AT_ONCE = 100  # entries


class SessionJournal(NamedTuple):
    path: Path
    keys: Sequence[bytes]  # its owner's fingerprint keys


def find_journal(
    verdict: Verdict,
    journal_dir: Path,
    key_file: Path | None = None,
    data_dir: Path | None = None,
    storage: Storage = FOLDERS,
) -> SessionJournal:
    """Raises `BadData`, which says why, if there is no journal or no key."""
    path = journal_of(journal_dir, verdict.summary.session)
    return SessionJournal(path, fingerprint_keys(verdict.file, key_file, data_dir, storage))


class Transcript:
    """It is of the record and the journal as they were: make another once either has grown. Threads may share it.

    `contradicted` is for a record that passes alone, and that another contradicts. `every` keeps housekeeping events.
    """

    def __init__(
        self,
        verdict: Verdict,
        steps: Iterable[Step],
        journal: SessionJournal | None = None,
        *,
        contradicted: bool = False,
        every: bool = False,
    ) -> None:
        self.steps = steps = list(steps)  # first, since a live journal is ahead of its record's heads and never behind
        self.has_journal = journal is not None
        self.cost = Cost()
        self._lines: JournalLines | None = None
        self._contents: Contents | None = None
        if journal:
            heads = verdict.boundary.journal_heads if verdict.boundary else {}
            self._read(JournalLines(*journal, heads), steps, trusted=verdict.ok and not contradicted, every=every)
        else:
            self._outline = Outline(steps, None, every)
        if not self.cost.model_calls and self.turns:
            self._count_tokens(verdict.summary, steps)

    def _read(self, lines: JournalLines, steps: Sequence[Step], *, trusted: bool, every: bool) -> None:
        self._lines = lines
        found = JournalMap(lines, [step for step in steps if step.event == names.JOURNAL_HEAD])
        self._outline = Outline(steps, (lines, found), every)
        self._contents = Contents(lines, found, trusted=trusted)
        starts = [self._outline.rows[turn.position].line for turn in self.turns]
        for line, at_ms, response in found.spent if starts else ():
            if line in self._outline.lines:
                self.cost.add(response, at_ms)
                self.turns[max(bisect_right(starts, line) - 1, 0)].cost.add(response, at_ms)

    def _count_tokens(self, summary: Summary, steps: Sequence[Step]) -> None:
        """From the record. Claude Code's hooks give totals at each turn's end; a gateway's are of the whole session."""
        self.cost.add_usage(summary.usage, self.turns[0].at_ms)
        totals = TranscriptTotals(has_baseline=not summary.follows)
        for step in steps:
            for line in step.lines():
                if line.labels and names.USAGE in line.labels:
                    (used := Usage(at_least=summary.usage.at_least)).add_totals(
                        totals, line.event, line.labels[names.USAGE]
                    )
                    turn = self._outline.rows[self.position_of(step.seq)].turn
                    self.turns[turn].cost.add_usage(used, line.at_ms)

    def __len__(self) -> int:
        """Its entries, those of subagents included."""
        return len(self._outline.rows)

    @property
    def turns(self) -> list[TranscriptTurn]:
        return self._outline.turns

    @property
    def faults(self) -> list[str]:
        """Of the journal as a whole, and of the values in the windows so far."""
        found = [*self._lines.faults] if self._lines else []
        if self._contents and (which := [*self._contents.mismatches]):
            where = some(which, len(which))
            found.append(
                f"The journal does not match the record at {where}: it was changed, or the fingerprint key is another."
            )
        return found

    @property
    def unvouched_lines(self) -> int:
        """Of the journal, after the record's last head."""
        own = self._outline.lines
        return max(0, own.stop - max(own.start, self._lines.vouched)) if self._lines else 0

    def position_of(self, seq: int) -> int:
        """Of the entry for a line of the record, or else of the last one before it."""
        return self._outline.position_of(seq)

    def position_in_journal(self, seq: int) -> int:
        """Of the first entry from this event of the journal on."""
        return next((place for place, row in enumerate(self._outline.rows) if row.line >= seq), len(self))

    def journal_seq(self, position: int) -> int | None:
        row = self._outline.rows[position]
        return row.line if row.parts else None

    def positions_of(self, kind: Kind) -> list[int]:
        return [position for position, row in enumerate(self._outline.rows) if row.kind == kind]

    def heading(self, position: int) -> TranscriptEntry:
        """The entry without its blocks, children and observations."""
        return self._entry(position, continued=True)

    def whole(
        self, observed: Observed | None = None, unlisted: Mapping[int, int] | None = None
    ) -> Iterator[tuple[TranscriptTurn, Iterator[TranscriptEntry]]]:
        """Every turn, with entries that are read as they are taken. `unlisted` counts by seq what `observed` lacks."""
        rows, more = self._outline.rows, Counter[int]()
        for seq, count in (unlisted or {}).items():
            more[self.position_of(seq)] += count

        def entries() -> Iterator[TranscriptEntry]:
            start = 0
            while start < len(rows):
                ends = (end for end in range(start + _READ_AT_ONCE, len(rows)) if rows[end].parent < 0)
                window = self.window(start, next(ends, len(rows)) - start, observed, more)
                yield from (entry for _, of_turn in window.turns for entry in of_turn)
                start = window.stop

        return groupby(entries(), lambda entry: self.turns[rows[entry.position].turn])

    def window(
        self,
        start: int = 0,
        count: int | None = None,
        observed: Observed | None = None,
        unlisted: Mapping[int, int] | None = None,
    ) -> Window:
        """`count` entries from `start`, or all that follow. `unlisted` counts by position what `observed` lacks."""
        rows, start = self._outline.rows, min(max(start, 0), len(self))
        stop = len(rows) if count is None else min(start + count, len(rows))
        entries: dict[int, TranscriptEntry] = {}
        turns: list[tuple[TranscriptTurn, list[TranscriptEntry]]] = []
        enclosing = [start] if start < stop else []
        while enclosing and (parent := rows[enclosing[-1]].parent) >= 0:
            enclosing.append(parent)
        for position in (*enclosing[:0:-1], *range(start, stop)):
            row = rows[position]
            entries[position] = entry = self._entry(position, continued=position < start)
            if row.parent >= 0:
                entries[row.parent].children.append(entry)
                entries[row.parent].agent = row.agent, rows[row.parent].agent_type
            elif turns and turns[-1][0] is self.turns[row.turn]:
                turns[-1][1].append(entry)
            else:
                turns.append((self.turns[row.turn], [entry]))
        whole = {position: entry for position, entry in entries.items() if not entry.continued}
        if self._contents:
            self._contents.add_file_changes([entry for entry in whole.values() if entry.kind == "call"])
        for entry in whole.values():
            if entry.children and (last := entry.children[-1]).kind == "answer":  # its call's result says it again
                entry.blocks = [block for block in entry.blocks if block not in last.blocks]
        if observed:
            self._add_observed(whole, observed)
        for position, entry in whole.items():
            entry.unlisted += (unlisted or {}).get(position, 0)
        return Window(start, stop, len(rows), turns)

    def _entry(self, position: int, *, continued: bool) -> TranscriptEntry:
        row = self._outline.rows[position]
        entry = TranscriptEntry(
            position, row.kind, row.at_ms, self.turns[row.turn].number, row.step, continued=continued
        )
        entry.result = row.step.result if row.step and row.kind == "call" else ""
        if self._contents:
            self._contents.fill(entry, row)
        if continued:
            entry.blocks = []
        return entry

    def _add_observed(self, entries: dict[int, TranscriptEntry], observed: Observed) -> None:
        if not (spans := [self._outline.seqs_under(entry.step) for entry in entries.values() if entry.step]):
            return
        for seq, placed in observed(min(spans)[0], max(spans)[1]):
            if entry := entries.get(self.position_of(seq)):
                if placed.recorded.outside or len(entry.observed) < limits.REPORT_STEP_OBSERVATIONS:
                    entry.observed.append(placed)
                else:
                    entry.unlisted += 1
