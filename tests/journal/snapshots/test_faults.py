"""The hook, the worker and each git are failed or killed at each step of a snapshot. The disk fills, or loses power."""

import os
import re
import shutil
from functools import partial
from itertools import count

import pytest

from recorderd_durable import files
from recorderd_journal.snapshots.objects import Objects, TreeEntry, object_id, tree_id
from recorderd_journal.snapshots.store import stores_in
from tests.support import wait_for
from tests.support.daemon import verdict
from tests.support.faults import FAULTS, SYSCALLS, Call, Disk, SmallDisk, Strace

# In a subfolder, with a file that is tracked though ignored, one that the user ignores, and one that is staged.
REPOSITORY = """
    git init -q; mkdir app; cd app; echo '*.log' > .gitignore; echo 0 > a; echo kept > kept.log; git add -f .
    git commit -qm one; echo private > notes; echo notes > ~/ignore; git config core.excludesFile ~/ignore
    echo staged > b; git add b; echo 0 > b
"""
KEPT = ".gitignore", "a", "b", "kept.log"
HOOK, WORKER = "hook", "worker"  # a git goes by its number

# Runs first in the worker. It notes each git, and starts one of them under strace.
_TRACING_GIT = """
import os
def spawn(path, command, *more, real=os.posix_spawn, started=[], **options):
    started.append(command)
    with open({noted!r}, "w") as file:
        file.write(str(len(started)))
    command = [*{strace!r}, *command] if len(started) == {number} else command
    return real(command[0], command, *more, **options)
os.posix_spawn = spawn
"""


class Trial:
    """Each play begins with the same store, or with none, and with the same change to take."""

    def __init__(self, project, processes, monkeypatch, *, first):
        self.project, self._monkeypatch, self._noted = project, monkeypatch, project.folder / "gits"
        self.strace = Strace(processes, project.folder, [*SYSCALLS, "read"])
        project.traces = project.folder / "disk/traces"
        project.sh(REPOSITORY)
        self.root, self._before = project.root / "app", project.folder / "before"
        self._before.mkdir(mode=0o700)
        if not first:
            self._change("0")
            project.session(self.root).prompt()
            self.wait_for_worker()
            shutil.copytree(project.traces, self._before, dirs_exist_ok=True)
        self._change("1" * 5000)
        self.prepare()
        self.session.prompt()
        [self.expected] = self.session.snapshots()
        contents = {name.encode(): (self.root / name).read_bytes() for name in KEPT}
        assert self.expected.tree == tree_id(
            {k: TreeEntry("100644", object_id("blob", v)) for k, v in contents.items()}
        )
        assert self.expected.staged and self.expected.branch == "main"

    def _change(self, text):
        (self.root / "a").write_text(text)
        for name in KEPT:  # or git would look again at what was changed in the second of its index
            os.utime(self.root / name, (1e9, 1e9))
        self.project.sh("git update-index -q --refresh || true")

    def wait_for_worker(self):
        for store in stores_in(self.project.traces):
            os.close(store.lock(60))

    def prepare(self):
        self.wait_for_worker()
        shutil.rmtree(self.project.traces, ignore_errors=True)
        shutil.copytree(self._before, self.project.traces)
        self.session = self.project.session(self.root)

    def play(self, who, *tampering):
        self.prepare()
        if who == HOOK:
            self.strace.play(self.session.prompt, *tampering)
            return
        strace, real = self.strace.command("-q", *tampering), os.posix_spawn

        def spawn(path, command, *more, **options):
            code = command.index("-c") + 1
            if who != WORKER:
                command[code] = _TRACING_GIT.format(noted=str(self._noted), strace=strace, number=who) + command[code]
            command = [*strace, *command] if who == WORKER else command
            return real(command[0], command, *more, **options)

        with self._monkeypatch.context() as patch:
            patch.setattr(os, "posix_spawn", spawn)
            self.session.prompt()
        wait_for(lambda: not who or "+++" in self.strace.trace)  # it writes that last
        assert len(self.session.snapshots()) == 1

    def gits(self):
        self.play(0)
        return range(1, int(self._noted.read_text()) + 1)

    def assert_survives(self, who, call, fault):
        """Returns whether it left a gap."""
        print(who, call)  # the last is the one that failed
        self.play(who, *call.injecting(fault))
        assert self.strace.struck
        return any(one.gap for one in self.assert_heals(may_lack_staged=str(self.project.home) in call.arguments))

    def assert_heals(self, *, may_lack_staged=False):
        """What the fault left is the right snapshot or a gap with its reason, and the next is the right one.

        Where the user's own git fails as if its repository were damaged, the files are kept without what is staged.
        """
        self.session.prompt()
        *earlier, last = snapshots = self.session.snapshots()
        for snapshot in [*(one for one in earlier if not one.gap), last]:
            lacking = {"staged": ""} if may_lack_staged and snapshot is not last else {}
            assert facts(snapshot) in (facts(self.expected), facts(self.expected) | lacking), snapshot.gap
        assert not any(one.gap and one.tree for one in snapshots)
        with Objects(last) as objects:
            objects.git("rev-list", "--objects", "--verify-objects", "--quiet", last.tree, last.left_out, last.staged)
        verdict(self.session.record)
        assert "JournalSnapshot" in self.project.daemon.events(self.session.id)
        return earlier


def steps(calls, fault):
    """Without a look at an open file, or a kill while a draft is made: the call that follows stands for those."""

    def is_spared(call):
        is_draft = call.name in ("openat", "write", "mkdir") and re.search(r"/(\.draft-|tmp_obj)", call.arguments)
        return is_draft if fault == "kill" else call.name == "newfstatat" and '""' in call.arguments

    return [call for call in calls if call.can_meet(fault) and not is_spared(call)]


def facts(snapshot):
    return {name: getattr(snapshot, name) for name in ("tree", "left_out", "staged", "head", "branch", "folder")}


@pytest.fixture
def disk(project):
    with SmallDisk(project.folder / "disk") as mounted:
        yield mounted


@pytest.fixture
def trial_of(project, processes, monkeypatch):
    return partial(Trial, project, processes, monkeypatch)


@pytest.mark.parametrize(
    ("who", "fault", "first"),
    [
        (HOOK, "kill", False),
        (HOOK, "ENOSPC", False),
        (WORKER, "kill", True),
        (WORKER, "EIO", False),
    ],
)
def test_a_fault_at_any_step_leaves_the_right_tree_or_a_gap(disk, trial_of, who, fault, first):
    trial = trial_of(first=first)
    trial.play(who)
    calls = steps(trial.strace.calls_on(disk.path), fault)
    assert len(calls) > 5
    for call in calls:
        trial.assert_survives(who, call, "ENOSPC" if fault == "EIO" and call.can_meet("ENOSPC") else fault)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_git_that_fails_at_any_step_leaves_the_right_tree_or_a_gap(disk, trial_of, fault):
    """Each is also killed before it can answer. EIO meets what it reads of the project."""
    trial, gaps = trial_of(first=False), 0
    for git in trial.gits():
        trial.play(git)
        if fault == "EIO":
            calls = [call for call in trial.strace.calls_on("") if re.search(r'(ignore|app/a)[">]', call.arguments)]
        else:
            calls = trial.strace.calls_on(disk.path)
        for call in [Call("openat", 1, "")] * (fault == "kill") + steps(calls, fault):
            gaps += trial.assert_survives(git, call, fault)
    assert gaps > 3


def test_a_disk_that_fills_up_at_any_point_leaves_the_right_tree_or_a_gap(disk, trial_of):
    trial = trial_of(first=True)
    for pages in count():
        trial.prepare()
        with disk.with_room_for(pages):
            trial.session.prompt()
        if [one for one in trial.assert_heals() if one.tree]:
            break
    assert pages > 10


def test_a_snapshot_that_the_journal_names_outlives_a_power_cut(project, trial_of):
    with Disk(project.folder / "disk") as disk:
        trial = trial_of(first=True)
        files.sync_path(trial.session.journal)  # as the end of a turn would
        trial.wait_for_worker()
        disk.cut_power()
        disk.restore_power()
        assert set(trial.session.restored()[0]) == set(KEPT)
        assert len(trial.assert_heals()) == 1
