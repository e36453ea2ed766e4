"""Where messages come from: a socket, with the admission, labels and quota that hold for all who use it."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from recorderd.daemon.store.record import Owner
from recorderd.daemon.store.recovery import opener_of
from recorderd.datadir.layout import companion
from recorderd.datadir.record_names import base_session
from recorderd_durable.linefile import LineFile, LineReader
from recorderd_format import names
from recorderd_format.admission import Admission, Labels

RECORD_OVERHEAD = 3 * 4096  # each of a record's three files takes a block at least
_SUFFIXES = (names.RECORD_SUFFIX, *names.COMPANION_SUFFIXES)


class Allowance:
    """A token bucket of messages. Its burst is small, since the other sandboxes wait while one is spent."""

    __slots__ = ("_at", "_burst", "_left", "_rate")

    def __init__(self, rate: float) -> None:
        burst = max(rate / 50, 1)
        self._rate, self._burst, self._left, self._at = rate, burst, burst, time.monotonic()

    def used_up(self, now: float) -> bool:
        self._left, self._at = min(self._burst, self._left + (now - self._at) * self._rate), now
        return self._left <= 0

    def charge(self, size: int, seconds: float) -> None:
        """A message that is long, or keeps the daemon busy, counts as several."""
        self._left -= 1 + size // 4096 + seconds // 0.0002

    def charge_new_record(self) -> None:
        """Its four syncs keep everyone waiting."""
        self._left -= 25


class Roster:
    """The records that a source has opened, on disk, so that they can be closed even after a crash."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, name: str) -> None:
        with LineFile(self.path, wait=1) as roster:
            roster.append(f"\n{name}\n".encode())  # the first line feed ends whatever a crash tore
            roster.sync()

    def __iter__(self) -> Iterator[str]:
        """Some were never written: a name is listed before its record is made."""
        if self.path.exists():
            with LineReader(self.path) as roster:
                yield from dict.fromkeys(name.decode(errors="replace") for name in roster.forwards() if name)


@dataclass(eq=False, slots=True)
class Source:
    fingerprint_key: Path  # for the admission's purpose
    admission: Admission | None = None
    takes_policies: bool = False  # from clients of the daemon's own user
    roster: Roster | None = None

    sandbox: str | None = None
    sandbox_id: str | None = None
    labels: Labels = field(default_factory=dict)
    only_uid: int | None = None
    allowance: Allowance | None = None
    max_bytes: float = float("inf")

    used_bytes: int = 0
    last_event_at: float | None = None  # seconds since 1970
    last_sender: tuple[Owner, str] | None = None  # and its session id
    uncounted: dict[tuple[Owner, str], int] = field(default_factory=dict)  # refused over quota, in no line yet
    counted_at: float = float("-inf")

    def owner(self, uid: int | None) -> Owner:
        """`uid` is None over HTTP. Root counts as the daemon's own user, since it can read the keys as well."""
        mode = names.MODE_HTTP if uid is None else names.MODE_PLUGIN if uid in (0, os.geteuid()) else names.MODE_SERVICE
        return Owner(mode, uid, self.sandbox_id)

    def first_labels(self, owner: Owner) -> Labels:
        own = {
            names.MODE: owner.mode,
            names.UID: owner.uid,
            names.SANDBOX: self.sandbox,
            names.SANDBOX_ID: self.sandbox_id,
        }
        return {**self.labels, **{name: value for name, value in own.items() if value is not None}}

    def recall_use(self, records: Path) -> None:
        """After a restart, take the bytes used and the last event's time and sender from the files."""
        latest = 0.0, ""
        for name in self.roster or ():
            paths = (companion(records / name, suffix) for suffix in _SUFFIXES)
            found = [os.stat(path) for path in paths if os.path.exists(path)]
            self.used_bytes += RECORD_OVERHEAD + sum(status.st_size for status in found)
            if found:
                latest = max(latest, (found[0].st_mtime, name))
        if latest[1]:
            self.last_event_at = latest[0]
            if opener := opener_of(f"{records}/{latest[1]}", os.geteuid()):
                self.last_sender = opener[0], base_session(opener[1])
