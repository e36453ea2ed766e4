"""`show`, the CSV, and an agent's text in both."""

import csv
import io
import json
import signal
import subprocess

import pytest

from recorderd_format import names
from tests.audit.support import HOSTILE
from tests.support import RECORDERD
from tests.support.forger import POLICY, Forger


def test_show_pairs_nests_and_marks(folder, cli):
    helper = {"id": "a1", "type": "explorer"}
    forger = Forger().ask("Agent", use_id="outer").call(agent=helper, paths=["/etc/passwd"], duration_ms=1500)
    forger.answer(tool={"name": "Agent", "use_id": "outer"}, values={"input": "rewritten"}).ask("Bash")
    forger.answer(tool={"name": "Edit", "use_id": "unknown"}, labels={names.LATE: True})
    forger.add(names.LOST_EVENTS, labels={names.LOST: 3}).close(labels={names.CLOSED_BY: "sandbox"})
    done = cli("show", forger.save(folder), "--all")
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
