import json
import shlex
import time

import pytest

from recorderd.datadir.layout import DataFolder
from tests.support import HOOK, run
from tests.support.authority import AuthorityServer
from tests.support.daemon import Daemon
from tests.support.processes import free_port
from tests.support.witness import Witness


@pytest.fixture
def findings(cli, home):
    def found(status, *flags, exits=0):
        report = json.loads(cli("doctor", "--json", *flags, status=exits))
        assert report["ok"] == (exits == 0)
        return [(f["check"], f"{f['message']} {f['mend']}") for f in report["findings"] if f["status"] == status]

    return found


def only(found, check):
    [(name, text)] = found
    assert name == check
    return text


def test_with_nothing_set_up_it_says_to_install_and_makes_nothing(findings):
    assert "recorderd install" in only(findings("problem", exits=1), "hooks")
    assert not DataFolder().root.exists()


def test_a_sound_setup_works_and_is_told_who_can_read_the_keys(cli, findings, daemon):
    cli("install", "codex")
    assert cli("doctor").endswith("Recording works.\n")
    assert {"hooks", "socket", "spool"} <= dict(findings("ok")).keys()
    assert "can read the signing keys" in dict(findings("warning"))["keys"]


@pytest.mark.parametrize(
    ("runtime", "path", "old", "new", "cause"),
    [
        ("claude-code", ".claude/settings.json", "{", '{"disableAllHooks": true,', "disableAllHooks"),
        ("claude-code", ".claude/settings.json", '"PreToolUse"', '"Other"', "no hook for PreToolUse"),
        ("claude-code", ".claude/settings.json", str(HOOK), "/gone/recorderd-hook", "gone"),
        ("claude-code", ".claude/settings.json", "{", "{,", "not valid JSON"),
        ("codex", ".codex/config.toml", "sha256:", "sha256:0", "does not trust"),
        ("gemini", ".gemini/settings.json", "{", '{"hooksConfig": {"disabled": ["recorderd-user"]},', "disabled"),
    ],
)
def test_hooks_that_will_not_run_are_a_problem(cli, findings, home, daemon, runtime, path, old, new, cause):
    cli("install", runtime)
    (home / path).write_text((home / path).read_text().replace(old, new, 1))
    assert cause in only(findings("problem", exits=1), "hooks")


def test_the_installed_hooks_own_socket_and_spool_are_the_ones_examined(cli, findings, daemon, monkeypatch):
    cli("install", "gemini")
    daemon.stop()
    daemon.hook({"session_id": "s", "hook_event_name": "Stop"})
    for name in daemon.hook_env:
        monkeypatch.delenv(name)
    assert str(daemon.socket) in only(findings("problem", exits=1), "socket")
    assert "holds 1 event" in dict(findings("warning", exits=1))["spool"]


def test_a_key_that_is_open_to_all_or_damaged_is_a_problem(cli, findings, daemon):
    cli("install", "gemini")
    key = daemon.hook_dir / "fingerprint.key"
    daemon.hook_dir.chmod(0o755)
    key.chmod(0o644)
    assert f"chmod 600 {key}" in only(findings("problem", exits=1), "keys")
    key.chmod(0o600)
    key.write_text("x")
    assert "64 hex" in only(findings("problem", exits=1), "keys")


def test_another_projects_bad_policy_is_named_until_it_is_mended(cli, findings, processes, folder):
    data = DataFolder()
    own = Daemon(processes, folder, "--on-demand", data=data.root, start=False)
    own.socket = own.env["HIVE_RECORDER_SOCKET"] = data.socket
    own.start()
    cli("install", "claude-code")
    policy = folder / "other/.claude/hive-admission.json"
    policy.parent.mkdir(parents=True)
    policy.write_text('{"host": []}')
    payload = {"session_id": "s", "hook_event_name": "SessionStart", "cwd": str(folder / "other")}
    own.hook(payload, "--socket=", "--hook-dir=")
    assert f'{policy}: unknown field "host"' in only(findings("problem", exits=1), "policy")
    policy.write_text('{"hosts": []}')
    assert findings("problem") == []


def test_each_witness_and_authority_is_tried_and_its_clock_compared(findings, daemon, processes, folder, monkeypatch):
    witness, authority = Witness(processes, folder / "witness"), AuthorityServer(processes, folder / "tsa")
    flags = ["--witness-url", witness.url, "--tsa-url", authority.url]
    assert [check for check, _ in findings("ok", *flags)][-4:] == ["witness", "clock", "authority", "clock"]

    dead = f"http://user:secret@127.0.0.1:{free_port()}"
    found = findings("problem", "--witness-url", dead, "--tsa-url", dead, exits=1)
    assert [check for check, _ in found] == ["witness", "authority"]
    assert "secret" not in str(found)

    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 90)
    assert [(check, " s ahead of " in text) for check, text in findings("problem", *flags, exits=1)] == [
        ("clock", True)
    ] * 2


def test_the_daemons_own_parties_are_tried_and_other_settings_here_are_named(findings, processes, folder, monkeypatch):
    witness = Witness(processes, folder / "witness")
    daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": witness.url})
    monkeypatch.setenv("HIVE_RECORDER_SOCKET", str(daemon.socket))
    assert witness.url in dict(findings("ok"))["witness"]
    assert "witness" not in dict(findings("warning"))

    monkeypatch.setenv("HIVE_WITNESS_URL", "off")
    assert f"uses {witness.url}, not none" in dict(findings("warning"))["witness"]
    witness.stop()
    assert only(findings("problem", exits=1), "witness")


def test_events_that_wait_in_a_spool_that_no_hook_uses_are_named_with_a_mend_that_works(findings, daemon, folder):
    data = DataFolder()
    payload = {"session_id": "s", "hook_event_name": "Stop"}
    for hook_dir in ("", data.root / "hook", data.runs / "a"):
        daemon.hook(payload, f"--socket={folder}/gone.sock", f"--hook-dir={hook_dir}")

    own, other, of_a_run = [text for check, text in findings("warning") if check == "spool"]
    assert f"{data.root}/hook holds 1 event" in own
    assert f"{data.runs}/a holds 1 event" in of_a_run
    run(*shlex.split(other.split("`")[1].replace("SOCKET", str(daemon.socket))))
    assert daemon.record("s").exists()
    assert [text for check, text in findings("warning") if check == "spool"] == [own, of_a_run]
