import json
import os
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

from recorderd.control import Control
from recorderd_format.errors import BadData
from recorderd_format.lines import now_ms, parse_time
from tests.support import RECORDERD, ROOT, need, recorderd, run, wait_for
from tests.support.daemon import Daemon, Wire, labels, lines_of, message
from tests.support.users import AGENT_UID, RECORDER_UID, STRANGER_UID, as_user, own_folder

NARROW = {"purpose": "Read.", "tools": ["Read"], "paths": ["**"]}


@pytest.fixture
def control(daemon):
    return Control(daemon.control)


def ask(sandbox, sent):
    with Wire(sandbox["socket"]) as wire:
        return wire.ask(sent)


def only_record(closed):
    (record,) = closed["records"]
    assert record["ok"], record
    return lines_of(Path(record["file"]))


def hook_env(sandbox):
    return {"HIVE_RECORDER_SOCKET": sandbox["socket"], "HIVE_HOOK_DIR": sandbox["hook_dir"]}


def test_the_commands_open_list_watch_and_close(daemon, processes, folder):
    def sandbox(*args):
        return recorderd("sandbox", *args, "--control", daemon.control)

    (folder / "policy.json").write_text(json.dumps(NARROW))
    opened = json.loads(
        sandbox("open", "a", "--admission", folder / "policy.json", "--label", "job=7=", "--json").stdout
    )
    assert "never" in sandbox("ls").stdout
    assert [json.loads(line)["id"] for line in sandbox("ls", "--json").stdout.splitlines()] == [opened["id"]]
    command = RECORDERD, "sandbox", "watch", "a", "--dir", daemon.data
    watch = processes.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    watch.stderr.readline()
    ask(opened, message("PreToolUse", paths=["inside"], policy="/etc/passwd"))
    ask(opened, message("PreToolUse", paths=["/etc/\x1b[2J"]))
    call = json.loads(watch.stdout.readline())
    assert (call["sandbox"], call["seq"], call["outside"]["paths"]) == ("a", 3, ["/etc/\x1b[2J"])
    assert "s ago" in sandbox("ls").stdout
    assert "open already" in sandbox("open", "a").stderr

    assert "line 3: Read: path /etc/\\x1b[2J" in sandbox("close", "a").stdout
    assert watch.wait(30) == 0
    first, *_, end, _ = daemon.lines()
    assert {"job": "7=", "sandbox": "a"}.items() <= labels(first).items()
    assert labels(end) == {"closed_by": "sandbox"}
    assert not os.path.exists(opened["hook_dir"])
    assert "no sandbox named a" in sandbox("close", "a").stderr


def test_a_sandbox_expires_and_its_watcher_is_told(daemon, control):
    control.open("reused", ttl=2), control.close("reused"), control.open("reused")
    opened = json.loads(recorderd("sandbox", "open", "a", "--ttl", 4, "--json", "--control", daemon.control).stdout)
    calls = control.watch("a")
    assert parse_time(opened["expires_at"]) - parse_time(opened["opened_at"]) == 4000
    ask(opened, message("PreToolUse"))
    assert list(calls) == []
    first, *_, end, _ = daemon.lines()
    assert labels(first)["expires_at"] == opened["expires_at"] <= end["t"]
    assert labels(end) == {"closed_by": "sandbox"}
    assert [(each["name"], each["expires_at"]) for each in control.sandboxes()] == [("reused", None)]
    wait_for(lambda: "a sandbox expired" in daemon.log.read_text())
    for ttl in (0, -1, 1e12):
        with pytest.raises(BadData, match="ttl"):
            control.open("b", ttl=ttl)


def test_a_sandbox_that_expired_while_the_daemon_was_down_is_closed_at_the_next_start(daemon, control):
    control.open("later", ttl=3600)
    opened = control.open("a", ttl=2, admission={**NARROW, "boundary": {}})
    daemon.kill()
    daemon.hook({"session_id": "s", "hook_event_name": "Stop"}, env=hook_env(opened))
    wait_for(lambda: now_ms() > parse_time(opened["expires_at"]))
    daemon.start()
    wait_for(lambda: [each["name"] for each in control.sandboxes()] == ["later"])
    assert daemon.events()[-4:] == ["Stop", "Seal", "SessionEnd", "Seal"]
    assert daemon.events(opened["boundary"])[-2:] == ["SessionEnd", "Seal"]


def test_sandboxes_share_no_record_and_no_fingerprint_key(control):
    opened = [control.open(name) for name in "ab"]
    assert len({Path(sandbox["hook_dir"], "fingerprint.key").read_text() for sandbox in opened}) == 2
    for sandbox in opened * 2:
        ask(sandbox, message(f"From-{sandbox['name']}"))
    for name in "ab":
        assert [line["event"] for line in only_record(control.close(name))[1:3]] == [f"From-{name}"] * 2
    ask(control.open("a"), message("Again"))
    assert len(only_record(control.close("a"))) == 4


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"name": "../x"}, "letters, digits"),
        ({"name": "a", "admission": {"host": []}}, '"hosts"'),
        ({"name": "a", "labels": {"recorderd.mode": "service"}}, "reserved"),
        ({"name": "a", "rate": 0}, "rate"),
    ],
)
def test_bad_terms_are_refused_with_the_cause(control, terms, cause):
    with pytest.raises(BadData, match=cause):
        control.open(**terms)
    assert control.sandboxes() == []


def test_a_sandbox_that_sent_nothing_gets_a_record_that_says_so(control):
    control.open("mute", admission=NARROW)
    closed = control.close("mute")
    assert [line["event"] for line in only_record(closed)[2:]] == ["recorderd.NothingSent", "SessionEnd", "Seal"]
    assert "sent nothing" in closed["warnings"][0]


def test_a_sandbox_whose_record_was_moved_away_is_not_said_to_have_sent_nothing(daemon, control):
    ask(control.open("a"), message("SessionEnd"))
    daemon.record().unlink()
    assert control.close("a")["records"] == daemon.all_records() == []


def test_a_sandbox_goes_on_after_a_crash_even_if_its_folder_is_gone(daemon, control):
    opened = control.open("a", admission=NARROW)
    key = Path(opened["hook_dir"], "fingerprint.key").read_text()
    ask(opened, message("SessionStart"))
    daemon.kill()
    shutil.rmtree(opened["hook_dir"])
    daemon.start()
    assert control.sandboxes()[0]["seconds_since_event"] is not None
    assert Path(opened["hook_dir"], "fingerprint.key").read_text() == key
    assert ask(opened, message("PreToolUse", tool="Bash")) == {"ok": True, "seq": 3}
    assert control.close("a")["records"][0]["summary"]["outside_admission"][0]["seq"] == 3


def test_a_hook_whose_socket_was_mounted_alone_finds_the_new_one_in_its_folder(daemon, control, folder):
    opened = control.open("a")
    os.link(opened["socket"], folder / "mounted.sock")  # as a bind mount does, this pins the old socket
    daemon.restart()
    daemon.hook(
        {"session_id": "s", "hook_event_name": "Ping"},
        env={**hook_env(opened), "HIVE_RECORDER_SOCKET": folder / "mounted.sock"},
    )
    assert daemon.events() == ["RecorderKey", "Ping"]


def test_closing_drains_the_spool_and_counts_its_junk(daemon, control):
    opened = control.open("a")
    daemon.stop()
    daemon.hook({"session_id": "s", "hook_event_name": "Spooled"}, env=hook_env(opened))
    daemon.hook(b"junk", env=hook_env(opened))
    with Path(opened["hook_dir"], "spool.jsonl").open("a") as spool:
        spool.write(f"{json.dumps(message('Seal'))}\n\xff\ntorn")
    daemon.start()
    lines = only_record(control.close("a"))
    assert (lines[1]["event"], labels(lines[1])["late"]) == ("Spooled", True)
    assert sum(labels(line).get("lost", 0) for line in lines) == 4


@pytest.mark.parametrize(
    "plant", [os.symlink, os.link, lambda _, path: os.mkfifo(path), lambda _, path: os.mkdir(path)]
)
def test_a_spool_that_is_no_plain_file_is_not_read(control, folder, plant):
    opened = control.open("a")
    (folder / "elsewhere").write_text(json.dumps(message("Smuggled")) + "\n")
    plant(folder / "elsewhere", Path(opened["hook_dir"], "spool.jsonl"))
    assert [line["event"] for line in only_record(control.close("a"))[1:]] == ["recorderd.Lost", "SessionEnd", "Seal"]
    assert (folder / "elsewhere").exists()


def test_past_its_bytes_a_sandbox_is_refused_and_that_is_counted_once(daemon, control):
    opened = control.open("a", max_bytes=20_000)
    payloads = [
        {"session_id": "s" if number < 50 else f"s{number}", "hook_event_name": "Ping"} for number in range(100)
    ]
    daemon.hook("\n".join(map(json.dumps, payloads)).encode(), "--stream", env=hook_env(opened))
    daemon.restart()
    assert ask(opened, message("Ping"))["counted"]
    lines = only_record(control.close("a"))
    kept, lost = sum(line["event"] == "Ping" for line in lines), sum(labels(line).get("lost", 0) for line in lines)
    assert (kept + lost, 5 < kept < 20) == (101, True)


def test_past_its_rate_a_sandbox_waits_and_others_do_not(control):
    slow, other = control.open("slow", rate=2), control.open("other")
    with Wire(slow["socket"]) as flood:
        flood.send(b"\n".join([json.dumps(message("Flood")).encode()] * 500))
        assert flood.answer()["ok"]
        with Wire(other["socket"]) as wire:
            assert all(wire.ask(message("Ping"))["ok"] for _ in range(100))
        used = {sandbox["name"]: sandbox["used_bytes"] for sandbox in control.sandboxes()}
    assert used["slow"] < used["other"]


def test_who_can_reach_what(processes, folder, public_bin):
    readers, operators, agents = 61011, 61012, 61013
    groups = "--readers", readers, "--control-group", operators, "--socket-group", agents
    daemon = Daemon(processes, own_folder(folder / "recorder", RECORDER_UID), *groups, start=False)
    daemon.command[0] = public_bin / "recorderd"
    daemon.start(**as_user(RECORDER_UID, readers, operators, agents))
    daemon.send("Stop")
    opened = Control(daemon.control).open("a", uid=AGENT_UID, admission=NARROW)
    secrets = [path for path in daemon.data.glob("keys/**/*") if path.suffix in (".pem", ".key")]

    def reach(uid, *member):
        def works(*command):
            return run(*command, **as_user(uid, *member)).returncode == 0

        def connects(path):
            return works("/usr/bin/python3", "-c", f"import socket; socket.socket(socket.AF_UNIX).connect('{path}')")

        tries = {
            "events": connects(daemon.socket),
            "control": works(public_bin / "recorderd", "sandbox", "ls", "--control", daemon.control),
            "sandbox": connects(opened["socket"]) or works("cat", f"{opened['hook_dir']}/fingerprint.key"),
            "records": works("cat", daemon.record(), daemon.key_json),
            "a secret": any(works("cat", secret) for secret in secrets),
            "swap its key": works("mv", f"{opened['hook_dir']}/fingerprint.key", f"{opened['hook_dir']}/old"),
        }
        return {name for name, worked in tries.items() if worked}

    assert len(secrets) == 2
    assert reach(STRANGER_UID) == set()
    assert reach(STRANGER_UID, readers) == {"records"}
    assert reach(STRANGER_UID, operators) == {"control"}
    assert reach(STRANGER_UID, agents) == {"events"}
    assert reach(AGENT_UID) == {"sandbox"}
    with Wire(opened["socket"]) as root:
        assert "another user's" in root.answer()["error"]


def test_the_example_orchestrator_ends_with_strict_checks(folder, public_bin):
    need("bwrap")
    done = run(public_bin / "python", ROOT / "examples/orchestrator.py", folder / "fleet")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "pkg.example.org" in done.stdout
    assert sum("Build it." in path.read_text() for path in (folder / "fleet/gateway").rglob("*.jsonl")) >= 2


def test_from_inside_only_its_own_socket_is_in_reach_and_a_killed_agent_gets_a_closed_record(
    folder, public_bin, monkeypatch
):
    need("bwrap")
    monkeypatch.setattr("sys.executable", str(public_bin / "python"))
    monkeypatch.setattr("sys.prefix", str(public_bin.parent))
    example = runpy.run_path(str(ROOT / "examples/orchestrator.py"))
    home = folder / "fleet"
    with example["fleet"](home) as control:
        ours, theirs = (
            control.open(name, admission=example["ADMISSIONS"]["reader"], root="/work", uid=AGENT_UID, journal=True)
            for name in "ab"
        )
        paths = [
            home / "recorder/keys",
            home / "recorder/records",
            control.socket,
            theirs["socket"],
            ours["observer_dir"],
            ours["gateway"]["journal"],
            "/run/hook/../../tmp/rd-*/fleet",
        ]
        looking = [f"ls -d {path} 2>/dev/null" for path in (*paths, "/run/hook/recorderd.sock")]
        with example["confined"](control, ours, "; ".join([*example["AGENT"], *looking, "sleep 60"])) as agent:
            assert agent.stdout.readline() == "/run/hook/recorderd.sock\n"
            agent.terminate()
        closed = control.close("a")
    record = closed["records"][0]["file"]
    assert labels(lines_of(Path(record))[0])["mode"] == "service"
    assert example["verify"](home, record) == 3

    (folder / "value.json").write_text('{"file_path": "notes.txt"}')
    revealed = recorderd(
        "reveal", record, "--seq", 3, "--field", "input", "--value", folder / "value.json", "--dir", home / "recorder"
    )
    assert revealed.returncode == 0, revealed.stdout + revealed.stderr
