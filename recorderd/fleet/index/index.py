"""Answers questions about a folder, a pack or a store from verdicts that are kept for as long as nothing changes.

Index(source, demands).read(lambda view: list(view.sessions(SessionFilter(hosts=["example.org"]), limit=50)))
"""

import os
import re
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from typing import TypeVar

from recorderd.audit.packs.stores import is_url, location
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.storage import Storage
from recorderd.fleet.index import cache
from recorderd.fleet.index.owner import OwnerFiles, add_owners_facts
from recorderd.fleet.index.totals import forks_in
from recorderd.fleet.index.update import Progress, Updated, fill, is_complete, update
from recorderd.fleet.index.view import View
from recorderd_format.errors import RecorderdError
from recorderd_format.progress import with_progress

T = TypeVar("T")


class Index:
    """Threads may share one. Where the cache cannot be used, it is a temporary file, or else in memory."""

    def __init__(self, source: str, demands: Demands, owner: OwnerFiles | None = None) -> None:
        self._given, self._demands = location(source), demands
        self._root = _real(self._given)
        self._owner = owner or OwnerFiles.of(self._root)
        self._name = cache.cache_name(self._root, demands)
        self._spare: sqlite3.Connection | None = None
        self._updated: Updated | None = None
        self._lock = threading.Lock()

    def read(
        self, ask: Callable[[View], T], progress: Progress = lambda results, *_: results, *, rescan: bool = True
    ) -> T:
        """Updates the index, and returns what `ask` makes of it.

        `ask` should be quick, since other processes wait for it. It is called again if the index turns out damaged.
        A caller that knows that no file has changed since its last read may do without the `rescan`.
        """

        def answer(db: sqlite3.Connection) -> T:
            updated, self._updated = self._updated, None  # until it is committed
            with db:  # one commit for a small change, since its syncs take longer than the work
                if rescan or not updated or not is_complete(db):
                    updated = update(db, self._root, self._demands, progress)
                add_owners_facts(db, self._owner, progress)
                forks_in(db, updated.storage)  # which it then remembers
            found, storage = self._updated = updated
            with db:
                return ask(View(db, self._root, storage, self._demands, found, self._as_given))

        with self._lock:
            for anew in (False, True) if self._name and not self._spare else ():
                with ExitStack() as held:
                    try:
                        db = held.enter_context(cache.opened(str(self._name), self._demands, anew=anew))
                    except OSError:
                        break
                    except sqlite3.Error:
                        continue
                    try:
                        return answer(db)
                    except (sqlite3.Error, zlib.error) as error:
                        if _lacks_room(error):
                            break
            for spare in ("", ":memory:"):
                with suppress(sqlite3.OperationalError):
                    self._spare = self._spare or cache.connect(spare)
                    return answer(self._spare)
                self._spare = None
            raise RecorderdError("there is no room for an index of the records, on disk or in memory")

    def _as_given(self, text: str) -> str:
        """The index knows files by their real paths, so that it serves every spelling of the source."""
        if self._root == self._given or self._root not in text:
            return text
        if text == self._root:
            return self._given
        given = os.path.join(self._given, "")
        return re.sub(rf"(?<![^\s'\"(]){re.escape(os.path.join(self._root, ''))}", lambda _: given, text)


def read_once(
    records: Iterable[str],
    storage: Storage,
    demands: Demands,
    ask: Callable[[View], T],
    owner: OwnerFiles | None = None,
) -> T:
    """Checks these records, whatever any index knows of them, and keeps nothing."""
    with closing(cache.connect("")) as db:
        fill(db, records, storage, demands)
        if owner:
            add_owners_facts(db, owner, with_progress)
        return ask(View(db, "", storage, demands, [], str))


def _real(source: str) -> str:
    """A pack is known by its name, so a link to one is not followed."""
    if is_url(source) or os.path.isdir(source):
        return source if is_url(source) else os.path.realpath(source)
    folder, name = os.path.split(source.rstrip("/"))
    return os.path.join(_real(folder or "."), name)


def _lacks_room(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR"))
