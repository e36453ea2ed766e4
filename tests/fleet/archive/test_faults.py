"""The archiver is failed or killed at each of its file syscalls in turn, runs out of room, and loses power."""

import random
import shutil
import signal
import tempfile
from contextlib import closing, suppress
from itertools import count

import pytest

from recorderd.audit import check_records
from recorderd.datadir import sandbox_keys
from recorderd.datadir.archived import ArchivedRecords
from recorderd.datadir.layout import DataFolder
from recorderd.fleet.archive import archiver
from recorderd_durable import files
from recorderd_format import names
from recorderd_format.errors import RecorderdError
from tests.fleet.archive.archiving import aged, archive, contents, members, packs, traces
from tests.support.faults import FAULTS, SYSCALLS, Disk, SmallDisk, Strace
from tests.support.forger import Forger

SANDBOX, KEY = "ab" * 16, b"cd" * 32


class Trial:
    def __init__(self, processes, folder, *, data="trial/data", to="trial/archive", scratch="trial"):
        self.strace = Strace(processes, folder, [*SYSCALLS, "pwrite64", "read", "getdents64"])
        self.data, self.to, self.scratch = DataFolder(folder / data), folder / to, folder / scratch
        self.first = first = DataFolder(folder / "first")
        labels = {names.MODE: names.MODE_SERVICE, names.SANDBOX_ID: SANDBOX}
        filler = {"filler": random.Random(0).randbytes(4096).hex()}  # so that a pack is more than a page
        Forger("a", labels=labels).close(labels=filler).witnessed().save(first.records)
        for path, text in ((first.sandbox_key(SANDBOX), KEY), (first.closed / "a.jsonl", b"")):
            path.parent.mkdir(parents=True)
            path.write_bytes(text)
        self.whole = contents(aged(first.root) / "records")
        archive(shutil.copytree(first.root, folder / "warm"), folder / "warm-archive", remove=True)  # loads it all

    def prepare(self):
        for path in (self.data.root, self.to):
            shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(self.first.root, self.data.root)
        self.scratch.mkdir(exist_ok=True)

    def play(self, *tampering):
        assert self.strace.play(self._archive, *tampering) in (0, -signal.SIGKILL), tampering

    def _archive(self):
        tempfile.tempdir = str(self.scratch)
        with suppress(OSError, RecorderdError):  # the command prints these, and any other is a crash
            list(archiver.archive(self.data, str(self.to), remove=True))

    def assert_nothing_lost(self):
        if (self.data.records / "a.jsonl").exists():
            assert contents(self.data.records) == self.whole
        else:
            assert dict(members(self.to)) == self.whole
            with closing(ArchivedRecords(self.data)) as archived:
                assert archived.ending("a.jsonl").sandbox_id == SANDBOX
        assert self.data.sandbox_key(SANDBOX).exists() or sandbox_keys.gathered(self.data, SANDBOX) == KEY
        assert not packs(self.to) or [each.ok for each in check_records(self.to)] == [True]

    def assert_heals(self):
        self.assert_nothing_lost()
        archive(self.data.root, self.to, remove=True)
        self.assert_nothing_lost()
        assert members(self.to) == sorted(self.whole.items())
        assert not list(self.to.rglob(".draft-*"))
        assert traces(self.data.root) == [] and not self.data.sandbox_key(SANDBOX).exists()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_any_step_loses_nothing_and_the_next_run_finishes(processes, folder, fault):
    with SmallDisk(folder / "trial"):  # where a sync costs nothing
        trial = Trial(processes, folder)
        trial.prepare()
        trial.play()
        calls = [call for call in trial.strace.calls_on(folder / "trial") if call.can_meet(fault)]
        calls = [call for call in calls if call.name != "pwrite64" or call.nth % 5 == 0]  # of SQLite's many pages
        assert len(calls) > 15
        for call in calls:
            print(call)  # the last is the one that failed
            trial.prepare()
            trial.play(*call.injecting(fault))
            assert trial.strace.struck
            trial.assert_heals()


@pytest.mark.parametrize("full", ["data", "to", "scratch"])
def test_a_disk_that_fills_up_at_any_point_loses_nothing(processes, folder, full):
    with SmallDisk(folder / "small") as disk:
        trial = Trial(processes, folder, **{full: f"small/{full}"})
        for pages in count(step=3 if full == "data" else 1):
            trial.prepare()
            with disk.with_room_for(pages):
                trial.play()
            was_enough = "ENOSPC" not in trial.strace.trace
            trial.assert_heals()
            if was_enough:
                break
    assert pages > 1


@pytest.mark.parametrize("cut", ["data", "to"])
def test_a_power_cut_at_either_end_after_the_removal_loses_nothing(processes, folder, cut):
    with Disk(folder / "disk") as disk:
        trial = Trial(processes, folder, **{cut: f"disk/{cut}"})
        trial.prepare()
        for path in disk.path.rglob("*"):
            files.sync_path(path)
        trial.play()
        disk.cut_power()
        disk.restore_power()
        assert not (trial.data.records / "a.jsonl").exists()
        trial.assert_heals()


def test_the_pack_and_the_ledger_are_on_disk_before_the_record_goes(processes, folder):
    trial = Trial(processes, folder)
    trial.prepare()
    trial.play()
    steps = trial.strace.trace.splitlines()
    gone = next(number for number, step in enumerate(steps) if step.startswith("unlink") and "records/a.jsonl" in step)
    for part in ("/archive/", "archived.db-wal"):
        last = [
            step
            for step in steps[:gone]
            if part in step and step.startswith(("write", "pwrite", "link", "fsync", "fdatasync"))
        ]
        assert last[-1].startswith(("fsync", "fdatasync"))
