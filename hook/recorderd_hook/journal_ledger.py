"""What the hooks of one session tell each other about its journal: which events it has, and which have missed it."""

from __future__ import annotations

import os
import time

from recorderd_durable import files
from recorderd_durable.linefile import LineReader
from recorderd_format import limits, names

_RECENT = "recent"  # a line for each report that is in the journal, or counted there as a gap
_BEGUN, _MISSED = "begun.", "missed."  # an empty file for each report that is neither yet
_RECENT_BYTES = 64 * limits.KIB


class Report:
    """One hook's report of an event. `digest` is the same for the copies that other registrations report."""

    def __init__(self, digest: str, via: str, at: int, until: int, nonce: str) -> None:
        self.digest, self.via, self.at, self.until, self.nonce = digest, via, at, until, nonce

    @classmethod
    def parse(cls, text: str) -> Report | None:
        try:
            digest, via, at, until, nonce = text.split(".")
            return cls(digest, via, int(at), int(until), nonce)
        except ValueError:
            return None

    def __str__(self) -> str:
        return f"{self.digest}.{self.via}.{self.at}.{self.until}.{self.nonce}"


class Ledger:
    """Only `begin` and `give_up` may be called without the journal's lock."""

    def __init__(self, store: str, event: object, digest: str, via: str, seconds: float) -> None:
        now = int(time.time())
        self._store, self._event, self._barrier = store, event, names.copy_barrier(event)
        self._own = Report(digest, via, now, now + int(seconds) + 2, os.urandom(4).hex())
        self._settled: list[tuple[str, Report]] = []  # "written", "copy", "gap", or the name of a barrier
        self._unsaved: list[str] = []
        self._marks: list[str] = []
        self._tail = ""

    def begin(self) -> None:
        """The mark outlives a hook that is killed, and the next counts it."""
        files.make_dir(self._store)
        os.close(os.open(f"{self._store}/{_BEGUN}{self._own}", os.O_CREAT | os.O_EXCL, 0o600))

    def give_up(self) -> None:
        os.rename(f"{self._store}/{_BEGUN}{self._own}", f"{self._store}/{_MISSED}{self._own}")

    def settle(self, *, own: bool) -> tuple[int, bool]:
        """How many events have missed the journal, and whether this hook's own is still to be written."""
        marks = [name for name in os.listdir(self._store) if name.startswith((_BEGUN, _MISSED))]
        self._settled, self._unsaved, self._marks = self._read({name.split(".")[1] for name in marks}), [], []
        is_new = False
        if own:
            is_new = not self._is_copy(self._own, ("written",))
            self._note("written" if is_new else "copy", self._own)
            if is_new and self._event in (names.SESSION_START, names.SESSION_END):
                self._note(str(self._event), self._own)
            self._marks.append(f"{_BEGUN}{self._own}")
        gaps = 0
        for name in marks:
            report = Report.parse(name.partition(".")[2])
            if not report or name in self._marks or (name.startswith(_BEGUN) and time.time() < report.until):
                continue
            self._marks.append(name)
            if all(other.nonce != report.nonce for _, other in self._settled):
                missing = not self._is_copy(report, ("written", "gap"))
                self._note("gap" if missing else "copy", report)
                gaps += missing
        return gaps, is_new

    def commit(self) -> None:
        """Once the journal has what `settle` asked for."""
        if self._unsaved:
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(f"{self._store}/{_RECENT}", flags, 0o600), "ab", buffering=0) as file:
                if file.tell() > 16 * _RECENT_BYTES:
                    file.truncate(0)
                    self._unsaved.insert(0, self._tail)
                file.write("".join(self._unsaved).encode(errors="replace"))
        for name in self._marks:
            os.unlink(f"{self._store}/{name}")

    def _note(self, state: str, report: Report) -> None:
        self._settled.append((state, report))
        if report.via:
            self._unsaved.append(f"{state} {report}\n")

    def _is_copy(self, report: Report, states: tuple[str, ...]) -> bool:
        """As in the record: each earlier event stands for one report from each other registration."""
        unmatched: list[tuple[int, set[str]]] = []
        for state, other in [*self._settled, ("", report)] if report.via else ():
            if state == self._barrier and report is self._own:
                unmatched.clear()
            if other.digest != report.digest:
                continue
            if state in states:
                unmatched.append((other.at, {other.via}))
            elif state in ("copy", ""):
                for at, registrations in unmatched:
                    if other.via not in registrations and abs(other.at - at) <= limits.COPY_SECONDS:
                        registrations.add(other.via)
                        if not state:
                            return True
                        break
        return False

    def _read(self, digests: set[str]) -> list[tuple[str, Report]]:
        try:
            with LineReader(f"{self._store}/{_RECENT}") as file:
                self._tail = file.read(max(0, file.size - _RECENT_BYTES), _RECENT_BYTES).decode(errors="replace")
        except FileNotFoundError:
            return []
        digests = {digest for digest in digests if digest in self._tail}  # usually none
        lines = [line.partition(" ") for line in self._tail.split("\n")] if digests else []
        wanted = [line for line in lines if line[0] == self._barrier or line[2].partition(".")[0] in digests]
        return [(state, report) for state, _, text in wanted if (report := Report.parse(text))]
