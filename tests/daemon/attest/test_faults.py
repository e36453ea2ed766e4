"""The daemon is failed or killed at each step of storing a statement or token, and the power is cut under it."""

import resource
from contextlib import contextmanager
from pathlib import Path

import pytest

from recorderd.audit import Demands, check_record
from tests.support import wait_for
from tests.support.attested import Attested
from tests.support.daemon import lines_of, message, verdict
from tests.support.faults import FAULTS, Disk, ForkedDaemon, Strace
from tests.support.processes import Processes

TAIL = b'{"torn":'
FUTEX_WAIT_OF_A_SEMAPHORE = "0x189"
PARTIES = {"witness": "HIVE_WITNESS_URL", "timestamps": "HIVE_TSA_URL"}  # by the names of their companions


@pytest.fixture(scope="module")
def parties(tmp_path_factory):
    with Processes() as processes:
        yield Attested(processes, tmp_path_factory.mktemp("parties"))


@pytest.fixture(params=PARTIES)
def trial(request, processes, folder, parties):
    return Trial(processes, folder, parties, request.param)


def waits_for_work(thread):
    """On its queue's semaphore, which has no timeout. Its last calls for one line must not count among the next's."""
    return Path(f"/proc/{thread}/syscall").read_text().split()[2:5:2] == [FUTEX_WAIT_OF_A_SEMAPHORE, "0x0"]


class Trial:
    """It has one party and sends one head at a time, so that one thread stores them all."""

    def __init__(self, processes, folder, parties, kind, **options):
        self.strace, self.kind, self.number = Strace(processes, folder), kind, 0
        env = {PARTIES[kind]: parties.env[PARTIES[kind]], "HIVE_TSA_INTERVAL": 0}
        self.daemon = ForkedDaemon(processes, folder, env=env, **options)
        self.marks = self.daemon.data / "unvouched"
        self.demands = Demands(
            witness_keys=[parties.witness.key] if kind == "witness" else [],
            require_timestamp=kind == "timestamps",
            ca_file=parties.authority.root_pem,
        )

    def companion(self, session):
        return self.daemon.records / f"{session}.{self.kind}.jsonl"

    def mark(self, session):
        return self.marks / f"{session}.jsonl"

    def is_covered(self, session):
        return len(self.daemon.lines(session)) in [line["count"] for line in lines_of(self.companion(session))]

    def threads(self):
        """Those that store."""
        names = Path(f"/proc/{self.daemon.process.pid}/task").glob("*/comm")
        own = {int(name.parent.name) for name in names if not name.read_text().startswith(("libuv", "iou-"))}
        return own - {self.daemon.process.pid}

    def prepare(self):
        """An old session whose start is covered, and a new one."""
        if len(self.threads()) > 1:  # a head came just before the first thread counted as idle
            self.daemon.restart()
        self.number += 1
        self.sessions = old, _ = f"old{self.number}", f"new{self.number}"
        self.daemon.send("SessionStart", old)
        wait_for(lambda: self.is_covered(old) and all(map(waits_for_work, self.threads())))
        self.kept = lines_of(self.companion(old))
        with self.companion(old).open("ab") as companion:
            companion.write(TAIL)

    def end(self, session, has_settled):
        self.daemon.try_to_ask(message("SessionEnd", session))
        wait_for(lambda: self.daemon.process.poll() is not None or has_settled())

    def play(self, thread, *tampering):
        """Ends both sessions. The thread must have begun and finished its work for each before the next."""
        with self.strace.attached(thread, *tampering):
            for session in self.sessions:
                self.end(
                    session, lambda s=session: self.is_covered(s) and (self.strace.struck or not self.mark(s).exists())
                )
        self.assert_sound()

    def assert_sound(self):
        for session in filter(self.daemon.lines, self.sessions):
            assert self.mark(session).exists() or self.is_covered(session)  # or an archiver would take it without
            verdict(self.daemon.record(session))

    def assert_heals(self):
        self.daemon.start_if_killed()
        wait_for(lambda: not any(self.marks.iterdir()))
        old = self.sessions[0]
        assert lines_of(self.companion(old))[: len(self.kept)] == self.kept
        assert TAIL in [path.read_bytes() for path in (self.daemon.data / f"torn/{old}.jsonl").iterdir()]
        for session in filter(self.daemon.lines, self.sessions):
            checked = check_record(self.daemon.record(session), self.demands, parallel=False)
            assert checked.ok, checked.first_failure
            assert max(checked.witnesses.lines_covered, checked.timestamps.lines_covered) == checked.entries


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_any_step_of_storing_is_made_up_for(trial, fault):
    def play(*tampering):
        trial.prepare()
        trial.play(min(trial.threads()), *tampering)
        struck = trial.strace.struck or len(trial.threads()) > 1
        trial.assert_heals()
        return struck

    play()  # only the first makes the folder of torn tails
    play()
    calls = [call for call in trial.strace.calls_on(trial.daemon.data) if call.can_meet(fault)]
    assert {"openat", "write", "mkdir"} < {call.name for call in calls}
    for call in calls:
        assert play(*call.injecting(fault)), call


@pytest.mark.parametrize("fault", ["EIO", "kill"])
def test_a_fault_at_a_mark_of_the_backlog_is_made_up_for_by_the_next_start(processes, folder, parties, fault):
    trial = Trial(processes, folder, parties, "witness")

    def play(*tampering):
        trial.prepare()
        only_marks = (f"--trace-path={trial.mark(session)}" for session in trial.sessions)
        trial.play(trial.daemon.process.pid, *only_marks, *tampering)
        if not trial.daemon.start_if_killed():
            trial.daemon.restart()
        trial.assert_heals()

    play()
    calls = trial.strace.calls_on(trial.marks)
    assert {call.name for call in calls} == {"openat", "unlink"}
    for call in calls:
        play(*call.injecting(fault))
        assert trial.strace.struck, call


@contextmanager
def file_size_limit(process, size):
    """A write across it is cut short there, and the next one fails."""
    usual = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, usual[1]))
    yield
    if process.poll() is None:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize("then", [None, "EIO", "kill"], ids=["is cut off", "stays", "stays after a kill"])
def test_a_short_write_fails_no_record_and_is_made_up_for(trial, then):
    trial.prepare()
    companion = trial.companion(old := trial.sessions[0])
    line = companion.read_bytes().removesuffix(TAIL)
    companion.write_bytes(line * 20 + TAIL)  # longer than the record, which must still grow
    tampering = ["-e", f"inject=ftruncate:{FAULTS[then]}:when=2"] if then else []
    with trial.strace.attached(min(trial.threads()), *tampering):
        with file_size_limit(trial.daemon.process, 20 * len(line) + 99):
            trial.end(old, lambda: "cannot store" in trial.daemon.log.read_text())
            assert not trial.is_covered(old) and ") = 99\n" in trial.strace.trace
            trial.assert_sound()
    assert trial.strace.struck == bool(then)
    trial.assert_heals()


@pytest.mark.parametrize("kind", PARTIES)
def test_after_a_power_cut_each_record_has_its_last_line_covered_or_gets_it(processes, folder, parties, kind):
    with Disk(folder / "disk") as disk:
        trial = Trial(processes, folder, parties, kind, data=disk.path / "data")
        trial.prepare()
        old = trial.sessions[0]
        trial.end(old, lambda: not trial.mark(old).exists())
        trial.sessions += tuple(f"s{number}" for number in range(30))
        with trial.daemon.connect() as wire:  # all at once, so that the cut finds heads at every stage
            for session in trial.sessions[1:]:
                wire.send(message("SessionEnd", session))
            assert all(wire.answer()["ok"] for _ in trial.sessions[1:])
        disk.cut_power()
        trial.daemon.kill()
        disk.restore_power()
        assert trial.is_covered(old) and all(map(trial.daemon.lines, trial.sessions))
        trial.assert_sound()
        trial.assert_heals()
        trial.daemon.stop()
