"""The units, installed in a scratch root. tests/deployed boots a systemd that runs them."""

import os
import re
import shlex
import shutil
import socket
from functools import cache

import pytest

from recorderd.install import systemd_service
from tests.deploy.box import Box, as_user, terminate_innermost
from tests.support import need, run
from tests.support.daemon import Wire, message
from tests.support.processes import accepts
from tests.support.users import AGENT_UID

SERVICES = ("recorderd.service", "recorderd-witness.service", "recorderd-gateway.service")


class Machine:
    def __init__(self, root, programs):
        need("systemd-analyze", "systemd-sysusers", "strace")
        self.root, self.programs = root, programs
        self.units = root / "etc/systemd/system"
        for top in ("etc", "var", "run"):
            (root / top).mkdir(0o755, parents=True)

    def box(self, env=None):
        mounts = [(self.root / top, f"/{top}", True) for top in ("etc", "var", "run")]
        return Box([*mounts, (self.programs.parent, self.programs.parent, False)], env or {})

    def change(self, how, **env):
        done = self.box(env).run(self.programs / "recorderd", how, "--service", umask=0o077)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def id_of(self, name, table="group"):
        return int(re.search(rf"^{name}:x:(\d+)", (self.root / "etc" / table).read_text(), re.M)[1])

    def setting(self, unit, name):
        return re.findall(rf"^{name}=(.*)$", (self.units / unit).read_text(), re.M)

    def service(self, unit, env, mounts=()):
        """The unit's view of the files, and its command as its user."""
        [user], [state], [command] = (self.setting(unit, name) for name in ("User", "StateDirectory", "ExecStart"))
        uid, gid = self.id_of(user, "passwd"), self.id_of(user)
        (self.root / "var/lib" / state).mkdir(exist_ok=True)
        os.chown(self.root / "var/lib" / state, uid, gid)
        writable = [f"/var/lib/{state}", *self.setting(unit, "ReadWritePaths")]
        mounts = [
            *mounts,
            *((self.root / top, f"/{top}", False) for top in ("etc", "var", "run")),
            *((self.root / path[1:], path, True) for path in writable),
            *((path, path, False) for path in shlex.split(*self.setting(unit, "BindReadOnlyPaths"))),
        ]
        groups = re.findall(rf"^.*:x:(\d+):{user}$", (self.root / "etc/group").read_text(), re.M)
        return mounts, env, [*as_user(uid, gid, *groups), *shlex.split(command)]

    def listen(self, unit):
        """As systemd does for a socket unit."""
        path = self.root / self.setting(unit, "ListenStream")[0][1:]
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(path))
        listener.listen()
        return listener


@pytest.fixture
def machine(folder, programs):
    machine = Machine(folder / "m", programs)
    machine.change("install")
    return machine


@cache
def syscalls_of(name):
    if not name.startswith("@"):
        return {name}
    listed = run("systemd-analyze", "syscall-filter", name, check=True).stdout.splitlines()[1:]
    return {call for line in listed if (word := line.strip()) and word[0] != "#" for call in syscalls_of(word)}


def assert_within_filter(machine, unit, trace, expected):
    allowed = set()
    for line in machine.setting(unit, "SystemCallFilter"):
        calls = {call for name in line.lstrip("~").split() for call in syscalls_of(name)}
        allowed = allowed - calls if line.startswith("~") else allowed | calls
    text = trace.read_text()
    text = text[re.search(r'execve\("[^"]*/python"', text).start() :]  # what comes before is systemd's part
    made = set(re.findall(r"^\d+ +(\w+)\(", text, re.M))
    assert set(expected) <= made and "mount" not in allowed
    assert made - allowed == set()
    assert set(re.findall(r"\bsocket(?:pair)?\((\w+)", text)) <= {
        *machine.setting(unit, "RestrictAddressFamilies")[0].split()
    }
    assert not re.findall(r"mprotect\(.*PROT_EXEC|mmap\(.*PROT_WRITE\|PROT_EXEC", text)  # MemoryDenyWriteExecute
    assert not re.findall(r"chmod\w*\(.*, 0[2-7]\d{3}\b", text)  # RestrictSUIDSGID


def test_the_units_verify_and_score_two_or_lower(machine):
    done = run("systemd-analyze", "verify", *machine.units.glob("*.s*t"), *machine.units.glob("*.service"))
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    for unit in SERVICES:
        done = run("systemd-analyze", "security", "--offline=true", machine.units / unit)
        assert float(re.search(r"exposure level for \S+ (\d+\.\d)", done.stdout)[1]) <= 2.0


def test_the_daemon_takes_systemds_socket_leaves_it_open_and_says_that_it_is_alive(machine, processes):
    with machine.listen("recorderd.socket") as listener, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(machine.root / "run/notify"))
        manager.settimeout(60)
        (machine.root / "run/notify").chmod(0o777)
        env = {"HIVE_TSA_URL": "off", "LISTEN_FDS": "1", "NOTIFY_SOCKET": "/run/notify", "WATCHDOG_USEC": "300000"}
        mounts, env, command = machine.service("recorderd.service", env)
        activated = "sh", "-c", 'export LISTEN_PID=$$; exec "$@" 3<&0 </dev/null', "-"
        with Wire(listener.getsockname()) as wire:
            wire.send(message("SessionStart"))  # while no daemon runs
            daemon = processes.start(*Box(mounts, env).prefix, *activated, *command, stdin=listener)
            assert wire.answer() == {"ok": True, "seq": 1}
        assert {manager.recv(100), manager.recv(100)} == {b"READY=1", b"WATCHDOG=1"}
        terminate_innermost(daemon)
        assert daemon.wait(60) == 0
        assert accepts(listener.getsockname())


def test_installing_again_keeps_the_settings_and_uninstalling_keeps_the_records(machine):
    (settings := machine.root / "etc/recorderd/recorderd.env").write_text("HIVE_PQ=1\n")
    (record := machine.root / "var/lib/recorderd/records/s.jsonl").touch()
    machine.change("install")
    assert (machine.units / "sockets.target.wants/recorderd-control.socket").is_symlink()
    assert not list(machine.units.glob("*/recorderd-witness.service"))
    machine.change("uninstall")
    assert not [path for path in (machine.root / "etc").glob("*/**/recorderd*") if path != settings]
    assert settings.read_text() == "HIVE_PQ=1\n" and record.exists()
    assert machine.change("uninstall") == "The service is not installed.\n"


def test_installing_again_leaves_the_recorder_off_on_the_machine_of_a_witness(machine):
    for words in (("disable", "recorderd.service"), ("enable", "recorderd-witness.service")):
        run("systemctl", f"--root={machine.root}", *words, check=True)
    assert "the recorder stays off" in machine.change("install")
    assert [path.name for path in machine.units.glob("*.wants/*")] == ["recorderd-witness.service"]


def test_code_that_another_user_can_change_is_not_made_a_service(folder, programs):
    machine = Machine(folder / "m", programs)
    shutil.copytree(next(programs.parent.glob("lib/*/site-packages/recorderd")), machine.root / "var/mine/recorderd")
    os.chown(machine.root / "var/mine", AGENT_UID, AGENT_UID)
    done = machine.box({"PYTHONPATH": "/var/mine"}).run(programs / "recorderd", "install", "--service")
    assert "a user other than root can change /var/mine" in done.stderr
    assert not list((machine.root / "etc").iterdir())


def test_a_dry_run_changes_nothing(folder):
    lines = systemd_service.install(dry_run=True, root=folder)
    assert f"would write {folder}/etc/systemd/system/recorderd.service" in lines
    assert not list(folder.iterdir())
