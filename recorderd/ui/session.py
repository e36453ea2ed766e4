"""One record, as the views of a session know it, and what is kept of it between them."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from recorderd.audit.render.sentences import with_remarks
from recorderd.audit.transcript.entries import Window
from recorderd.audit.transcript.shapes import mapping
from recorderd.audit.transcript.transcript import SessionJournal, Transcript, find_journal
from recorderd.fleet.index.stamps import stamp_of
from recorderd.fleet.index.view import View
from recorderd.ui.library import Library
from recorderd.ui.urls import Address, NotFound, copy_name, session_address
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_format.lines import now_ms
from recorderd_journal.reader import JournalReader

T = TypeVar("T")
Row = dict[str, Any]  # as the index gives it

_LIVE_MS = 5 * 60_000


class Recent:
    """What is costly to make of a record, for the few that were looked at last. Each holds for one `state`."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, tuple[Hashable, Any]] = OrderedDict()

    def has(self, key: Hashable, state: Hashable) -> bool:
        return key in self._kept and self._kept[key][0] == state

    def get(self, key: Hashable, state: Hashable, make: Callable[[], T]) -> T:
        if not self.has(key, state):
            self._kept.pop(key, None)
            self._kept[key] = state, make()
        self._kept.move_to_end(key)
        if len(self._kept) > limits.CONSOLE_KEPT_VIEWS:
            self._kept.popitem(last=False)
        found: T = self._kept[key][1]
        return found


class ShownSession:
    def __init__(self, library: Library, view: View, recent: Recent, row: Row, journal: Path | None = None) -> None:
        """`journal` is its own file, where that is not in the journal's folder."""
        self.library, self.view, self.recent, self.row, self.file = library, view, recent, row, row["file"]
        self.settings = settings = library.settings
        self.verdict = verdict = with_remarks(view.verdict(self.file), settings.demands)
        self.address = address_of(view, row)
        self.failed = not verdict.ok or bool(row["contradicted_by"])
        self.is_live = is_live(row)
        library.shows(view, self.file, *row["contradicted_by"], *(verdict.boundary.files if verdict.boundary else ()))
        self.journal: SessionJournal | None = None
        self.why_no_journal = ""
        try:
            if verdict.summary.session and not verdict.is_boundary:
                where = journal or settings.journal
                self.journal = find_journal(verdict, where, settings.fingerprint_key, settings.data_dir, view.storage)
        except (BadData, OSError) as error:
            self.why_no_journal = str(error)

    @classmethod
    def find(cls, library: Library, view: View, recent: Recent, session: str, copy: str) -> "ShownSession":
        """Of several copies, the worst, unless one is named."""
        rows = [row for row in view.records_of(session) if copy in ("", copy_name(row["file"]))]
        if not rows:
            raise NotFound(f"there is no session {session} in {library.settings.source}; it may have been archived")
        return cls(library, view, recent, min(rows, key=lambda row: row["intact"]))

    @cached_property
    def _state(self) -> Hashable:
        journal = self.journal and (self.journal.path, stamp_of(str(self.journal.path)), *self.journal.keys)
        return self.verdict.dump(), self.failed, journal

    def kept(self, name: str, make: Callable[[], T]) -> T:
        return self.recent.get((name, self.file), self._state, make)

    @property
    def is_slow_to_read(self) -> bool:
        return self.row["steps"] > limits.CONSOLE_QUICK_STEPS and not self.recent.has(("all", self.file), self._state)

    def transcript(self) -> Transcript:
        def make() -> Transcript:
            contradicted = bool(self.row["contradicted_by"])
            return Transcript(self.verdict, self.view.steps(self.file), self.journal, contradicted=contradicted)

        return self.kept("all", make)

    def opening(self) -> Transcript:
        """Of the first steps and without the journal, which takes no longer however long the session is."""
        return Transcript(self.verdict, islice(self.view.steps(self.file), limits.CONSOLE_PAGE_ENTRIES))

    def entry_link(self, position: int) -> str:
        return self.address.link(entry=position)

    def window(self, transcript: Transcript, start: int, count: int) -> Window:
        observed = partial(self.view.observations, self.file) if self.verdict.boundary else None
        return transcript.window(start, count, observed)


def address_of(view: View, row: Row) -> Address:
    return session_address(row, is_ambiguous=view.copies_of(row["session"] or "") > 1)


def lineage_in(journal: Path) -> dict[str, Any]:
    """What a fork's journal says of its parent. Empty for any other."""
    return dict(mapping(next((event.payload for event in JournalReader(journal)), {}).get("lineage")))


def is_live(row: Row) -> bool:
    """Not closed, and heard from a moment ago."""
    return (
        bool(row["intact"] and not row["closed"] and row["ended"])
        and now_ms() - row["started_ms"] - row["length_ms"] < _LIVE_MS
    )
