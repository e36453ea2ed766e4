"""Finding, reading and handing over."""

import csv
import io
import json
import os
import pty
import shlex
import signal
import subprocess
import sys

import pytest

from recorderd_format import names
from recorderd_format.lines import parse_time
from tests.support import RECORDERD, need, run
from tests.support.daemon import Daemon
from tests.support.forger import POLICY, RECORDER, WITNESS, Forger

HOSTILE = "\x1b]0;owned\x07\u202e[bold red]x\r\n\x9b"


@pytest.fixture
def records(folder):
    monday, tuesday = (parse_time(f"2027-01-0{day}T12:00:00Z") for day in (4, 5))
    labelled = {**POLICY, "labels": {"team": "billing", "tier": 2}}
    Forger("mon-1", at_ms=monday, policy=labelled).work().witnessed().save(folder / "records")
    fetching = Forger("tue-1", at_ms=tuesday, labels={names.SANDBOX: "box"}).call("Curl", hosts=["evil.test"])
    fetching.call("Edit", paths=["src/deep/b.py"]).save(folder / "records")
    Forger("tue-2", at_ms=tuesday + 1, policy=None).call().close().witnessed(counts=[1]).save(folder / "records")
    return folder / "records"


def tamper(record):
    record.write_bytes(record.read_bytes().replace(b'"Read"', b'"Reed"', 1))


def test_ls_says_of_each_session_whether_it_is_closed_witnessed_and_intact(records, cli):
    done = cli("ls", records)
    assert done.exit_code == 0
    assert [line.split()[2:] for line in done.stdout.splitlines()[1:]] == [
        ["mon-1", "3", "0", "yes", "yes", "yes", "team=billing", "tier=2"],
        ["tue-1", "2", "1", "no", "no", "yes", "sandbox=box"],
        ["tue-2", "1", "-", "yes", "partly", "yes"],
    ]


@pytest.mark.parametrize(
    ("flags", "sessions"),
    [
        ("--since 2027-01-05 --until 2027-01-05", "tue-1 tue-2"),
        ("--until 2027-01-05T12:30:00+01:00", "mon-1"),
        ("--label team=billing --label tier=2", "mon-1"),
        ("--label team=other", ""),
        ("--label sandbox", "tue-1"),
        ("--tool read", "mon-1 tue-2"),
        ("--host *.TEST", "tue-1"),
        ("--path b.py", "tue-1"),
        ("--path src/", "tue-1"),
        ("--path src/*.py", ""),
        ("--outside", "tue-1"),
        ("--outside --tool Edit", ""),
    ],
)
def test_ls_filters(flags, sessions, records, cli):
    listed = cli("ls", records, "--json", *flags.split()).stdout.splitlines()
    assert [json.loads(line)["session"] for line in listed] == sessions.split()


def test_a_filter_cannot_hide_a_record_that_fails(records, cli):
    tamper(records / "mon-1.jsonl")
    done = cli("ls", records, "--outside")
    assert done.exit_code == 1 and "mon-1" in done.stderr


def test_a_folders_summary_counts_gaps_contradictions_and_missing_records_apart(records, cli):
    assert cli("verify", records).exit_code == 3
    tamper(records / "tue-2.jsonl")
    (records / "mon-1.jsonl").unlink()
    (records / ".draft-1.jsonl").write_text("half")
    os.mkfifo(records / "pipe.jsonl")
    done = cli("verify", records, "--require-end", "--json")
    totals = json.loads(done.stdout.splitlines()[-1])["totals"]
    assert [done.exit_code, *(totals[name] for name in ("records", "gaps", "contradictions", "missing"))] == [
        1,
        2,
        1,
        1,
        1,
    ]


def test_two_copies_of_a_session_must_agree(folder, cli):
    forger = Forger().call()
    forger.save(folder, "earlier")
    forger.close().save(folder, "later")
    assert cli("verify", folder).exit_code == 0
    forger.rebuilt(lambda lines: lines.pop(3)).save(folder, "rebuilt")
    done = cli("verify", folder)
    assert done.exit_code == 1 and "in two ways" in done.output


def test_a_shell_pattern_may_name_the_companions_too(records, cli):
    assert len(cli("verify", *sorted(records.iterdir()), "--json").stdout.splitlines()) == 3


def test_a_large_folder_is_checked_in_order_with_a_progress_bar_on_a_terminal(folder):
    for number in range(200):
        Forger(f"s{number:03}").work().save(folder)
    tamper(folder / "s150.jsonl")
    screen, terminal = pty.openpty()
    done = run(
        RECORDERD,
        "verify",
        folder,
        "--json",
        env={"TERM": "xterm"},
        capture_output=False,
        stdout=subprocess.PIPE,
        stderr=terminal,
    )
    assert b"Checking" in os.read(screen, 65536)
    os.close(screen), os.close(terminal)
    *verdicts, _ = map(json.loads, done.stdout.splitlines())
    assert [verdict["ok"] for verdict in verdicts] == [number != 150 for number in range(200)]


def test_show_pairs_nests_and_marks(folder, cli):
    helper = {"id": "a1", "type": "explorer"}
    forger = Forger().ask("Agent", use_id="outer").call(agent=helper, paths=["/etc/passwd"], duration_ms=1500)
    forger.answer(tool={"name": "Agent", "use_id": "outer"}, values={"input": "rewritten"}).ask("Bash")
    forger.answer(tool={"name": "Edit", "use_id": "unknown"}, labels={names.LATE: True})
    forger.add(names.LOST_EVENTS, labels={names.LOST: 3}).close(labels={names.CLOSED_BY: "sandbox"})
    done = cli("show", forger.save(folder))
    assert done.exit_code == 0
    assert [" ".join(line[22:].split()) for line in done.stdout.splitlines()[3:10]] == [
        "Agent completed 30 ms [input changed]",
        "┌ subagent explorer a1",
        "│ Read completed 1.5 s OUTSIDE: path /etc/passwd",
        "Bash no outcome",
        "Edit completed [no call] [late]",
        "Events lost [3 lost]",
        "Session ended [closed by the recorder when the sandbox was closed]",
    ]
    shown = json.loads(cli("show", folder / "s1.jsonl", "--outside", "--json").stdout)
    assert shown["ok"] and [(step["seq"], step["outcome_seq"]) for step in shown["steps"]] == [(3, 4)]


def test_a_session_is_named_by_the_start_of_its_id(records, cli):
    Forger("Odd/Id").save(records, "_odd-id_1")
    (records.parent / "keys").mkdir()
    for name, session in (("mo", "mon-1"), ("tue-1", "tue-1"), ("Odd/", "Odd/Id")):
        assert json.loads(cli("show", name, "--dir", records.parent, "--json").stdout)["summary"]["session"] == session
    done = cli("show", "tue", "--dir", records)
    assert done.exit_code == 2 and "tue-1, tue-2" in done.stderr


@pytest.mark.parametrize("ending", ["closed", "tampered", "interrupted"])
def test_follow_shows_each_line_as_it_comes(ending, folder, processes):
    forger = Forger().ask("Bash")
    record = forger.save(folder)
    following = processes.start(RECORDERD, "show", record, "--follow", "--json", stdout=subprocess.PIPE)
    assert [json.loads(following.stdout.readline())["seq"] for _ in range(3)] == [0, 1, 2]
    with record.open("ab", buffering=0) as file:
        file.write(forger.answer().raws[3] + forger.close().raws[4][:50])
        assert json.loads(following.stdout.readline())["call_seq"] == 2
        if ending == "interrupted":
            following.send_signal(signal.SIGINT)
        else:
            file.write(
                forger.raws[4][50:] + forger.raws[5].replace(b"Seal", b"Seal" if ending == "closed" else b"Deal")
            )
    *steps, verdict = map(json.loads, following.stdout)
    expected = {"closed": (0, 2, True), "tampered": (1, 1, False), "interrupted": (0, 0, True)}[ending]
    assert (following.wait(), len(steps), verdict["ok"]) == expected


@pytest.mark.parametrize("command", [["verify"], ["show"], ["ls"], ["export", "--format", "csv"]])
def test_an_agents_text_stays_text_in_a_terminal(command, folder, cli):
    forger = Forger(HOSTILE, policy={**POLICY, "labels": {HOSTILE: HOSTILE}}).add(
        HOSTILE, model=HOSTILE, reason=HOSTILE
    )
    forger.call(HOSTILE, paths=[HOSTILE], hosts=[HOSTILE], agent={"id": HOSTILE, "type": HOSTILE})
    record = forger.close(labels={names.CLOSED_BY: HOSTILE}).save(folder, "\x1b[2J")
    output = cli(*command, folder if command == ["ls"] else record).output
    assert r"\x1b]0;owned\x07\u202e[bold red]x\r\n\x9b" in output
    assert output.replace("\n", "").isprintable()


def test_every_command_exits_1_on_a_tampered_record(records, folder, cli):
    tamper(record := records / "mon-1.jsonl")
    for command in (["ls", records], ["show", record], ["export", record, "--format", "csv"]):
        assert cli(*command).exit_code == 1
    for command in ("report", "export"):
        done = cli(command, record, "-o", folder / command, "--json")
        assert (done.exit_code, json.loads(done.stdout)["ok"]) == (1, False)
    assert "FAILED" in (folder / "export/README.txt").read_text()


def test_csv_has_one_row_a_call_and_no_formula(folder, cli):
    forger = Forger("=1+1").call("=cmd|' /C calc'!A0", paths=["+a", "b"], hosts=["@x"]).ask(" -2", paths=["\t=1"])
    assert cli("export", forger.save(folder, "s"), "-o", folder / "calls.csv").exit_code == 0
    rows = list(csv.DictReader(io.StringIO((folder / "calls.csv").read_text())))
    assert [
        [row[name] for name in ("session", "seq", "tool", "result", "paths", "hosts", "outside")] for row in rows
    ] == [
        ["'=1+1", "2", "'=cmd|' /C calc'!A0", "completed", "'+a | b", "'@x", "yes"],
        ["'=1+1", "4", "' -2", "no outcome", r"\t=1", "", "yes"],
    ]


def test_an_export_passes_the_check_that_its_note_gives(folder, cli, authority, strict, monkeypatch):
    record = Forger(pq="pq").work().witnessed().stamped(authority).save(folder / "records")
    assert cli("export", record, "-o", folder / "out").exit_code == 0
    monkeypatch.chdir(folder / "out")
    [command] = [line for line in (folder / "out/README.txt").read_text().splitlines() if "recorderd verify" in line]
    assert cli(*shlex.split(command)[1:], "--strict", *strict[-2:]).exit_code == 0
    assert json.loads((folder / "out/witness-1.json").read_text()) == {"witness_key": WITNESS.public_key}
    assert json.loads((folder / "out/key.json").read_text())["public_key"] == RECORDER.public_key
    assert cli("export", record, "-o", folder / "out").exit_code == 2


def test_no_secret_is_exported_even_through_a_link(folder, processes, cli):
    daemon = Daemon(processes, folder, env={"HIVE_PQ": "1"})
    daemon.send("SessionEnd")
    daemon.stop()
    assert cli("export", daemon.data, "-o", folder / "out").exit_code == 0
    assert sorted(path.name for path in (folder / "out").iterdir()) == ["README.txt", "key.json", "s.jsonl"]
    for name in ("s.witness.jsonl", "t.jsonl"):
        (daemon.records / name).symlink_to(daemon.data / "keys/recorder-ed25519.pem")
        assert cli("export", daemon.data, "-o", folder / "again").exit_code == 2
        assert not (folder / "again").exists() and not list(folder.glob(".draft*"))
        cli("report", daemon.data, "-o", folder / "page.html")
        assert "PRIVATE" not in (folder / "page.html").read_text()
        (daemon.records / name).unlink()


def test_a_user_who_reads_only_records_and_key_json_can_export(folder):
    need(root=True)
    data = folder / "data"
    Forger().work().witnessed().save(data / "records")
    (data / "keys").mkdir(0o711)
    (data / "keys/key.json").write_text(json.dumps({"public_key": RECORDER.public_key}))
    (data / "keys/fingerprint.key").touch(0o600)
    data.chmod(0o711)
    (folder / "home").mkdir()
    os.chown(folder / "home", 65534, 65534)
    # The interpreter may lie where that user cannot read, so it imports by a first export, and then gives up root.
    script = (
        "import os, sys; from recorderd.cli.main import main\n"
        "try: main([*sys.argv[1:], '-o', 'first'])\n"
        "finally: os.setgid(65534); os.setuid(65534); main([*sys.argv[1:], '-o', 'out'])"
    )
    done = run(sys.executable, "-c", script, "export", data, cwd=folder / "home")
    assert done.returncode == 0, done.stderr
    assert (folder / "home/out/s1.witness.jsonl").stat().st_uid == 65534


def test_an_output_never_replaces_a_record(records, cli):
    before = (record := records / "mon-1.jsonl").read_bytes()
    assert cli("report", record, "-o", record).exit_code == 2
    assert record.read_bytes() == before
