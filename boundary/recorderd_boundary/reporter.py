"""Makes observations of what was seen, leaves out what may go unrecorded, and sends the rest in batches."""

import os
import threading
import time
from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from recorderd_boundary import procfs
from recorderd_boundary.actors import Cast, InstalledHook
from recorderd_boundary.calls import Access, Sighting
from recorderd_boundary.own_files import OwnFiles
from recorderd_durable.outbox import Outbox
from recorderd_format import limits
from recorderd_format.admission import Admission
from recorderd_format.boundary import Judgement
from recorderd_format.observations import (
    COVERAGE,
    Actor,
    Batch,
    Kind,
    Observation,
    Sensor,
    Welcome,
    encode,
    pid_namespace,
)

SENSOR_NAME = "seccomp"
_MOST_REMEMBERED = 50_000  # past it a thing may be reported twice in one call, and memory stays flat
_BATCH_CHARACTERS = limits.BATCH_BYTES // 8  # JSON may need six bytes for one
# No `**` matches these, so they are spelt as bytes that are no UTF-8 are.
_LINE_ENDS = {ord(end): "".join(f"\\x{byte:02x}" for byte in end.encode()) for end in "\n\r\u2028\u2029"}
_FIELDS_CHARACTERS = 64  # so that a batch's count stays under its limit too


class ObservationReporter:
    def __init__(
        self, welcome: Welcome, outbox: Outbox, hook_code: Sequence[str], hook_folders: Sequence[str], cast: Cast
    ) -> None:
        self._cast = cast
        around = welcome.surroundings
        self._judge = Admission.of(welcome.policy).judge(around)
        self._inside = around.root.rstrip("/") + "/" if around.root else None
        self._hook_code = tuple(path.rstrip("/") + "/" for path in hook_code)
        # It also opens the folders above its own files, to sync them.
        above = (str(folder) for path in around.hook_paths for folder in PurePosixPath(path).parents)
        self._hook_folders = frozenset((*hook_folders, *above))
        self._sensor = Sensor(SENSOR_NAME, COVERAGE, watch=os.urandom(8).hex(), pid_namespace=pid_namespace())
        self._outbox, self._lock = outbox, threading.Lock()
        self._waiting: list[Observation] = []
        self._characters = 0
        self._connected: list[int] = []
        self.seen: set[tuple[Sighting, Actor]] = set()
        self.own_files: OwnFiles | None = None
        self._send()  # so that quiet is on record too

    def add_hook(self, hook: InstalledHook) -> None:
        self._hook_code += tuple(path.rstrip("/") + "/" for path in hook.code)
        self._hook_folders |= frozenset(hook.folders)

    def report(self, sighting: Sighting, by: Actor = "tool", thread: int = 0) -> None:
        """What is outside has left this process when this returns."""
        if len(self.seen) >= _MOST_REMEMBERED:
            self.seen.clear()
        now = time.time_ns() // 1_000_000
        if isinstance(sighting, Observation):
            seen: Observation | None = replace(sighting, by=by, at_ms=now)
        elif self.own_files and self.own_files.holds(thread, sighting):
            return
        else:
            if sighting[1].startswith(b"/proc/") and (own := _as_self(sighting[1], thread)):
                if ((sighting := (sighting[0], own, sighting[2])), by) in self.seen:
                    return
            seen = self._of_file(sighting, by, now)
            if seen and by == "runtime" and (why := self._judge.protected(replace(seen, by="tool"))):
                if not self._cast.knows_runtime(thread):  # a script that is the command has no more right than a tool
                    seen = replace(seen, protected=why)
        self.seen.add((sighting, by))
        if seen is None or (judgement := self._judge.judge(seen)) is Judgement.UNRECORDED:
            return
        if by == "runtime" and judgement is Judgement.INSIDE and self._judge.is_for_runtime_alone(seen):
            if not self._cast.knows_runtime(thread):
                seen, judgement = replace(seen, by="tool"), Judgement.OUTSIDE
        if judgement is Judgement.OUTSIDE and isinstance(sighting, tuple) and self.own_files:
            if self.own_files.is_plugins(sighting):
                return
        with self._lock:
            self._waiting.append(seen)
            self._characters += len(seen.path or seen.host or "") + _FIELDS_CHARACTERS
            if judgement is Judgement.OUTSIDE or self._characters > _BATCH_CHARACTERS:
                self._send()

    def connects(self, process: int) -> None:
        """To a Unix socket. If it is the daemon's, this is how that knows a hook to be observed."""
        with self._lock:
            self._connected.append(process)
            if len(self._connected) >= limits.BATCH_OBSERVATIONS:
                self._send()

    def exchange(self, *, flush: bool) -> bool:
        """Deal with the daemon. True if a call of the agent has opened or ended."""
        with self._lock:
            if forget := self._outbox.exchange():
                self.seen.clear()
            if self._outbox.has_lost:
                self._outbox.has_lost = False
                self._waiting.append(Observation("read", unseen="gap"))
            if (self._waiting and forget) or (flush and (self._waiting or self._connected)):
                self._send()
        return forget

    def finish(self, seconds: float) -> None:
        """Nothing is reported after this. Without the last batch, the daemon records a gap."""
        self._lock.acquire()
        self._send(last=not self._outbox.has_lost)
        self._outbox.drain(seconds)

    def _of_file(self, access: Access, by: Actor, now: int) -> Observation | None:
        kind, path = access[0], text_of(access[1])
        if by == "hook" and not access[2] and self._is_hooks_own(kind, path):
            return None
        if self._inside and (path + "/").startswith(self._inside):
            path = path[len(self._inside) :] or "."
        return Observation(
            kind, path if path.isprintable() else path.translate(_LINE_ENDS), by=by, at_ms=now, tree=access[2]
        )

    def _is_hooks_own(self, kind: Kind, path: str) -> bool:
        if (path + "/").startswith(self._hook_code):
            return kind != "write" or "/__pycache__" in path
        return path == os.devnull or (kind == "read" and path in self._hook_folders)

    def _send(self, *, last: bool = False) -> None:
        now = time.time_ns() // 1_000_000
        batch = Batch(self._sensor, os.urandom(8).hex(), self._waiting, last, at_ms=now, connected=self._connected)
        self._outbox.put(encode(batch))
        self._waiting, self._connected, self._characters = [], [], 0


def text_of(path: bytes) -> str:
    return path.decode(errors="backslashreplace")


def _as_self(path: bytes, thread: int) -> bytes | None:
    """The path with the thread's own process spelt as `self`; None if it is not in that one's folder."""
    number, slash, rest = path[len(b"/proc/") :].partition(b"/")
    if number.isdigit():
        status = procfs.read(thread, "status")
        if number in procfs.field(status, b"NStgid") + procfs.field(status, b"NSpid"):
            return b"/proc/self" + slash + rest
    return None
