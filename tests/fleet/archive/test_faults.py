"""strace fails, or kills, the archiver at each of its file syscalls in turn."""

import multiprocessing
import os
import shutil
import signal
from contextlib import closing, suppress

import pytest

from recorderd.datadir import sandbox_keys
from recorderd.datadir.archived import ArchivedRecords
from recorderd.datadir.layout import DataFolder
from recorderd.fleet.archive import archiver
from recorderd_format import names
from recorderd_format.errors import RecorderdError
from tests.daemon.store.test_faults import on_files
from tests.fleet.archive.archiving import aged, archive, contents, members, traces
from tests.support import need, wait_for
from tests.support.forger import Forger

CHANGES = "write pwrite64 ftruncate link linkat unlink mkdir".split()  # a kill anywhere else leaves what one here does
SYSCALLS = [*CHANGES, *"openat flock fsync fdatasync".split()]
SANDBOX, KEY = "ab" * 16, b"cd" * 32


class Trial:
    def __init__(self, processes, folder):
        self.processes, self.trace, self.home = processes, folder / "trace", folder / "trial"
        self.data, self.to = DataFolder(self.home / "data"), self.home / "archive"
        self.first = first = DataFolder(folder / "first")
        labels = {names.MODE: names.MODE_SERVICE, names.SANDBOX_ID: SANDBOX}
        Forger("a", labels=labels).close().witnessed().save(first.records)
        for path, text in ((first.sandbox_key(SANDBOX), KEY), (first.closed / "a.jsonl", b"")):
            path.parent.mkdir(parents=True)
            path.write_bytes(text)
        self.whole = contents(aged(first.root) / "records")

    def play(self, *tampering):
        """Returns the trace. The archiver is a fork, which spares each trial the imports."""
        shutil.rmtree(self.home, ignore_errors=True)
        shutil.copytree(self.first.root, self.data.root)
        self.trace.write_text("")
        waiting, go = os.pipe()
        (child := multiprocessing.get_context("fork").Process(target=self._archive, args=[waiting])).start()
        tracing = "-e", f"trace={','.join(SYSCALLS)}", *tampering
        tracer = self.processes.start("strace", "-qq", "-y", "-o", self.trace, *tracing, "-p", child.pid)
        wait_for(lambda: os.kill(child.pid, signal.SIGWINCH) or "SIGWINCH" in self.trace.read_text())
        os.write(go, b"!")
        child.join(), tracer.wait(), os.close(go), os.close(waiting)
        assert child.exitcode in (0, -signal.SIGKILL)
        return self.trace.read_text()

    def _archive(self, waiting):
        os.read(waiting, 1)
        with suppress(OSError, RecorderdError):  # the command prints these, and any other is a crash
            list(archiver.archive(self.data, str(self.to), remove=True))
        os._exit(0)

    def assert_nothing_lost(self):
        if (self.data.records / "a.jsonl").exists():
            assert contents(self.data.records) == self.whole
        else:
            assert dict(members(self.to)) == self.whole
            with closing(ArchivedRecords(self.data)) as archived:
                assert archived.ending("a.jsonl").sandbox_id == SANDBOX
        assert self.data.sandbox_key(SANDBOX).exists() or sandbox_keys.gathered(self.data, SANDBOX) == KEY


@pytest.mark.parametrize(("fault", "calls"), [("signal=KILL", CHANGES), ("error=EIO", SYSCALLS)], ids=["kill", "EIO"])
def test_a_fault_at_any_step_loses_nothing_and_the_next_run_finishes(processes, folder, fault, calls):
    need("strace", root=True)
    trial = Trial(processes, folder)
    archive(shutil.copytree(trial.first.root, folder / "warm"), folder / "warm-archive", remove=True)  # loads it all
    places = [place for place in on_files(trial.play(), trial.home) if place[0] in calls]
    places = [(call, nth) for call, nth in places if call != "pwrite64" or nth % 5 == 0]  # of SQLite's many pages
    assert len(places) > 15
    for call, nth in places:
        trace = trial.play("-e", f"inject={call}:{fault}:when={nth}")
        assert "INJECTED" in trace or "killed by SIGKILL" in trace, (call, nth)
        trial.assert_nothing_lost()
        archive(trial.data.root, trial.to, remove=True)
        trial.assert_nothing_lost()
        assert members(trial.to) == sorted(trial.whole.items()), (call, nth)
        assert not list(trial.to.rglob(".draft-*")), (call, nth)
        assert traces(trial.data.root) == [] and not trial.data.sandbox_key(SANDBOX).exists(), (call, nth)


def test_the_pack_and_the_ledger_are_on_disk_before_the_record_goes(processes, folder):
    need("strace", root=True)
    trial = Trial(processes, folder)
    steps = trial.play().splitlines()
    gone = next(number for number, step in enumerate(steps) if step.startswith("unlink") and "records/a.jsonl" in step)
    for part in ("/archive/", "archived.db-wal"):
        last = [
            step
            for step in steps[:gone]
            if part in step and step.startswith(("write", "pwrite", "link", "fsync", "fdatasync"))
        ]
        assert last[-1].startswith(("fsync", "fdatasync"))
