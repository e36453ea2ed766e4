"""The units are installed on a scratch machine, and their commands run there as systemd would run them."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
from functools import cache

import pytest

from recorderd.control import Control
from recorderd.install import systemd_service
from recorderd_format.signing import SigningKey
from tests.deploy.box import Box, as_user, terminate_innermost
from tests.support import need, recorderd, run, wait_for
from tests.support.authority import AuthorityServer
from tests.support.daemon import Wire, lines_of, message
from tests.support.host_gateway import canned_model
from tests.support.processes import accepts
from tests.support.relays import QUESTION, STREAM
from tests.support.users import AGENT_UID
from tests.support.witness import announced

SERVICES = ("recorderd.service", "recorderd-witness.service")
GATEWAY = "recorderd-gateway.service"


class Machine:
    def __init__(self, root, programs):
        need("systemd-analyze", "systemd-sysusers", "systemd-socket-activate", "strace")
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

    def guard(self, unit):
        """Give a socket the owner and mode that its unit names."""
        path, user, group, mode = (
            self.setting(unit, name)[0] for name in ("ListenStream", "SocketUser", "SocketGroup", "SocketMode")
        )
        wait_for((self.root / path[1:]).exists)
        os.chown(self.root / path[1:], self.id_of(user, "passwd"), self.id_of(group))
        os.chmod(self.root / path[1:], int(mode, 8))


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


def assert_within_filter(machine, unit, trace, expected=("fsync", "accept4")):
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
    for unit in (*SERVICES, GATEWAY):
        done = run("systemd-analyze", "security", "--offline=true", machine.units / unit)
        assert float(re.search(r"exposure level for \S+ (\d+\.\d)", done.stdout)[1]) <= 2.0


def test_both_services_work_within_their_sandboxes_and_each_group_gets_only_its_part(
    own_network, machine, processes, folder
):
    (out := folder / "out").mkdir()
    out.chmod(0o777)
    (machine.root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    mounts, env, command = machine.service("recorderd-witness.service", {}, [(out, "/out", True)])
    tracing = "strace", "-f", "-o"
    witness = processes.start(
        *Box(mounts, env).prefix, *tracing, "/out/witness", *command, stdout=subprocess.PIPE, text=True
    )
    pin = announced(witness, 2)["key"]
    authority = AuthorityServer(processes, folder / "tsa")

    manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    manager.bind(str(out / "notify"))
    (out / "notify").chmod(0o777)
    manager.settimeout(30)
    settings = {
        "HIVE_WITNESS_URL": "http://localhost:8787/v1/witness",
        "HIVE_TSA_URL": authority.url,
        "HIVE_RECORDER_METRICS": "9464",
        "HIVE_PQ": "1",
        "NOTIFY_SOCKET": "/out/notify",
        "WATCHDOG_USEC": "3000000",
    }
    run_folder = (machine.root / "run/recorderd", "/run/recorderd", True)  # for the stand-in for systemd to bind in
    mounts, env, command = machine.service("recorderd.service", {}, [(out, "/out", True), run_folder])
    sockets = machine.setting("recorderd.service", "Sockets")[0].split()
    activate = [
        "systemd-socket-activate",
        *(f"--listen={machine.setting(unit, 'ListenStream')[0]}" for unit in sockets),
        f"--fdname={':'.join(machine.setting(unit, 'FileDescriptorName')[0] for unit in sockets)}",
        *(f"--setenv={name}={value}" for name, value in settings.items()),
    ]
    daemon = processes.start(*Box(mounts, env).prefix, *tracing, "/out/daemon", *activate, *command)
    for unit in sockets:
        machine.guard(unit)

    def as_member(group, *command, **options):
        (hook_dir := machine.root / "var/hook").mkdir(exist_ok=True)
        os.chown(hook_dir, AGENT_UID, AGENT_UID)
        env = {"PATH": f"{machine.programs}:/usr/bin", "HIVE_HOOK_DIR": "/var/hook", "HOME": "/nowhere"}
        box = machine.box({**env, "HIVE_RECORDER_SOCKET": systemd_service.SOCKET, "HIVE_TSA_URL": "off"})
        return box.run(*as_user(AGENT_UID, AGENT_UID, machine.id_of(f"recorderd-{group}")), *command, **options)

    assert as_member("control", "recorderd", "health").stdout == "healthy\n"  # the first connection starts it
    assert {manager.recv(100), manager.recv(100)} == {b"READY=1", b"WATCHDOG=1"}
    manager.close()
    for event in ("SessionStart", "SessionEnd"):
        as_member("agents", "recorderd-hook", input=json.dumps({"session_id": "s", "hook_event_name": event}))
    for words in (("open", "a", "--uid", AGENT_UID), ("close", "a")):
        assert as_member("control", "recorderd", "sandbox", *words).returncode == 0
    assert "recorderd_events_total" in run("curl", "--noproxy", "*", "http://127.0.0.1:9464/metrics").stdout

    data = "/var/lib/recorderd"
    shutil.copy(authority.root_pem, machine.root / "etc/root.pem")
    pins = "--key", f"{data}/keys/key.json", "--witness-key", pin, "--ca-file", "/etc/root.pem"
    checked = as_member("readers", "recorderd", "verify", "--strict", *pins, f"{data}/records/s.jsonl")
    assert checked.returncode == 0, checked.stdout + checked.stderr
    secrets = [p for p in (machine.root / data[1:] / "keys").rglob("*") if p.is_file() and p.name != "key.json"]
    assert len(secrets) >= 3
    for path in secrets:
        assert "Permission denied" in as_member("readers", "cat", f"/{path.relative_to(machine.root)}").stderr
    assert "Permission denied" in as_member("agents", "cat", f"{data}/records/s.jsonl").stderr
    assert as_member("agents", "recorderd", "health").returncode == 1
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{systemd_service.SOCKET}')"
    assert "Permission denied" in as_member("readers", "python", "-c", connect).stderr

    for process, unit, trace in zip((daemon, witness), SERVICES, ("daemon", "witness"), strict=True):
        terminate_innermost(process)
        assert process.wait(60) == 0
        assert_within_filter(machine, unit, out / trace)


def test_the_gateway_works_within_its_sandbox_on_the_sockets_that_systemd_holds(
    own_network, machine, processes, folder
):
    (out := folder / "out").mkdir()
    out.chmod(0o777)
    run_folder = (machine.root / "run/recorderd", "/run/recorderd", True)  # for the stand-in for systemd to bind in
    mounts, env, command = machine.service("recorderd.service", {}, [run_folder])
    sockets = [machine.setting(unit, "ListenStream")[0] for unit in ("recorderd.socket", "recorderd-control.socket")]
    activate = "systemd-socket-activate", *(f"--listen={path}" for path in sockets), "--fdname=events:control"
    processes.start(*Box(mounts, env).prefix, *activate, "--setenv=HIVE_TSA_URL=off", *command)
    machine.guard("recorderd-control.socket")

    mounts, env, command = machine.service(GATEWAY, {}, [(out, "/out", True), run_folder])
    port, path = machine.setting("recorderd-gateway.socket", "ListenStream")
    activate = "systemd-socket-activate", f"--listen={path}", f"--listen={port}"
    upstream = f"--setenv=HIVE_GATEWAY_UPSTREAMS=anthropic={canned_model(processes)}"
    gateway = processes.start(
        *Box(mounts, env).prefix, "strace", "-f", "-o", "/out/trace", *activate, upstream, *command
    )
    wait_for(lambda: run("curl", "--noproxy", "*", f"http://{port}").returncode == 0)  # which starts it

    control = Control(machine.root / sockets[1][1:])
    addresses = control.open("a", journal=True)["gateway"]
    url = addresses["urls"]["anthropic"]
    assert addresses["socket"] == path and url.startswith(f"http://{port}/")
    for way in ((), ("--unix-socket", machine.root / path[1:])):
        asked = run("curl", "--noproxy", "*", *way, "-d", json.dumps(QUESTION), f"{url}/v1/messages")
        assert asked.stdout == STREAM.decode()
    journals = machine.root / control.close("a")["gateway_journal"][1:]
    assert any("Hello" in file.read_text() for file in journals.rglob("*.jsonl"))
    as_gateway = command[: command.index("--bounding-set=-all") + 1]
    assert "Permission denied" in machine.box().run(*as_gateway, "ls", "/var/lib/recorderd/keys").stderr

    terminate_innermost(gateway)
    assert gateway.wait(60) == 0
    assert_within_filter(machine, GATEWAY, out / "trace")


def test_a_restart_drops_no_connection_and_keys_come_from_credentials(machine, processes, folder):
    assert recorderd("keys", "init", "--dir", folder / "made").returncode == 0
    (credentials := folder / "credentials").mkdir(0o755)
    for name in (setting.partition(":")[0] for setting in machine.setting("recorderd.service", "LoadCredential")):
        if (folder / "made/keys" / name).exists():
            (credentials / name).write_bytes((folder / "made/keys" / name).read_bytes())
    env = {"CREDENTIALS_DIRECTORY": "/credentials", "HIVE_TSA_URL": "off", "LISTEN_FDS": "1"}
    mounts, env, command = machine.service("recorderd.service", env, [(credentials, "/credentials", False)])
    activated = "sh", "-c", 'export LISTEN_PID=$$; exec "$@" 3<&0 </dev/null', "-"
    with machine.listen("recorderd.socket") as listener:
        for seq, event in enumerate(("SessionStart", "UserPromptSubmit"), 1):
            with Wire(listener.getsockname()) as wire:
                wire.send(message(event))  # while no daemon runs
                daemon = processes.start(*Box(mounts, env).prefix, *activated, *command, stdin=listener)
                assert wire.answer() == {"ok": True, "seq": seq}
            terminate_innermost(daemon)
            assert daemon.wait(60) == 0
        assert accepts(listener.getsockname())
    data = machine.root / "var/lib/recorderd"
    assert lines_of(data / "records/s.jsonl")[0]["public_key"] in (credentials / "key.json").read_text()
    assert not list(data.rglob("*.pem"))


def test_the_witness_takes_its_seed_from_a_credential(own_network, machine, processes, folder):
    (credentials := folder / "credentials").mkdir(0o755)
    (credentials / machine.setting(SERVICES[1], "LoadCredential")[0]).write_text("00" * 32)
    given = {"CREDENTIALS_DIRECTORY": "/credentials"}, [(credentials, "/credentials", False)]
    mounts, env, command = machine.service(SERVICES[1], *given)
    witness = processes.start(*Box(mounts, env).prefix, *command, stdout=subprocess.PIPE, text=True)
    assert announced(witness, 2)["key"] == SigningKey(bytes(32)).public_key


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


def test_a_running_systemd_is_told_to_restart_the_service_and_not_its_sockets(machine):
    (machine.root / "run/systemd/system").mkdir(parents=True)
    (machine.root / "var/systemctl").write_text('#!/bin/sh\necho "$@" >>/var/told\n')
    (machine.root / "var/systemctl").chmod(0o755)
    assert "The service is running." in machine.change("install", PATH="/var:/usr/bin")
    assert (machine.root / "var/told").read_text().splitlines() == [
        "enable recorderd.service",
        "daemon-reload",
        "restart recorderd.service",
        "try-restart recorderd-witness.service recorderd-gateway.service",
    ]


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
