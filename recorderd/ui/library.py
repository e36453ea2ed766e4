"""The index, kept current without a look at every file for each view.

A folder is scanned again when the kernel tells of a change in it, when a file that a view shows has changed all the
same (through a hard link, or on another host), and now and then while a page is open.
"""

import os
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from recorderd.audit.packs.storage import PackStorage
from recorderd.audit.packs.stores import is_url
from recorderd.audit.verify.batch_cache import BATCH_CACHE
from recorderd.datadir.layout import companion
from recorderd.fleet.feed.changes import Changes
from recorderd.fleet.index.index import Index
from recorderd.fleet.index.owner import OwnerFiles
from recorderd.fleet.index.stamps import is_settled, stamp_of
from recorderd.fleet.index.update import Progress
from recorderd.fleet.index.view import View
from recorderd.ui.protocol import Settings
from recorderd_format import limits, names

T = TypeVar("T")
_REMEMBERED = 256
_SCANS_APART = 20  # times as long as one takes


class Library:
    def __init__(self, settings: Settings, progress: Progress) -> None:
        self.settings, self._progress = settings, progress
        BATCH_CACHE.serve(settings.demands)  # for live sessions
        self._index: Index | None = None
        self._changes = Changes()
        self._watched: set[str] = set()
        self._is_current = False
        self._identity: object = None
        self._scanned_ns, self._scan_due = 0, 0.0
        self._shown: list[str] = []
        self._remembered: dict[Hashable, Any] = {}

    @property
    def exists(self) -> bool:
        source = self.settings.source
        return is_url(source) or os.path.exists(source) or PackStorage().is_folder(source)

    def read(self, ask: Callable[[View], T], *, is_poll: bool) -> T:
        """`ask` names the records whose verdicts it shows, with `shows`."""
        if not self._has_changed() and not (is_poll and time.monotonic() > self._scan_due) and self._index:
            self._shown.clear()
            answer = self._index.read(ask, self._progress, rescan=False)
            if all(map(self._is_as_scanned, self._shown)):
                return answer
        return self._scan(ask)

    def shows(self, view: View, *records: str) -> None:
        self._shown += (view.storage.pack_of(record) or record for record in records)

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Until the next scan. For what is summed over all sessions."""
        if key not in self._remembered:
            if len(self._remembered) >= _REMEMBERED:
                self._remembered.clear()
            self._remembered[key] = compute()
        found: T = self._remembered[key]
        return found

    def _has_changed(self) -> bool:
        identity = self._source_identity()
        while (changed := self._changes.wait(0)) != []:
            self._is_current = False
            if changed is None:  # a folder may have been replaced, and its watch with it
                self._watched.clear()
                break
        if identity != self._identity:
            self._identity, self._index, self._is_current = identity, None, False
            self._watched.clear()
        return not self._is_current

    def _source_identity(self) -> object:
        stamp = stamp_of(self.settings.source)
        return stamp and stamp[-1]

    def _scan(self, ask: Callable[[View], T]) -> T:
        settings, started = self.settings, time.monotonic()
        owner = OwnerFiles.of(settings.source, settings.data_dir, settings.journal)
        self._index = self._index or Index(settings.source, settings.demands, owner)
        self._is_current, self._scanned_ns = False, time.time_ns()
        self._remembered.clear()

        def watch_and_ask(view: View) -> T:
            took = time.monotonic() - started
            self._scan_due = time.monotonic() + min(max(limits.CONSOLE_SCAN_SECONDS, _SCANS_APART * took), 60)
            owners = {os.fspath(one) for one in (settings.journal, settings.data_dir) if one.is_dir()}
            self._is_current = not is_url(settings.source) and self._watch({*view.folders(), *owners})
            return ask(view)

        return self._index.read(watch_and_ask, self._progress)

    def _watch(self, folders: set[str]) -> bool:
        """Whether all were watched before the scan began. Otherwise a change during it may have gone unseen."""
        new = folders - self._watched
        self._watched.update(filter(self._changes.watch, new))
        return not new

    def _is_as_scanned(self, file: str) -> bool:
        companions = (stamp_of(companion(file, suffix)) for suffix in names.COMPANION_SUFFIXES)
        stamps = stamp_of(file), stamp_of(os.path.dirname(file)), *filter(None, companions)
        return all(is_settled(stamp, self._scanned_ns) for stamp in stamps)
