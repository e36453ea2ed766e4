"""Replays of plain programs, as a user runs them."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from recorderd import read_events
from tests.support import RECORDERD, run
from tests.support.model_apis import model_server

TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
# Asks each question of its command line, with the text of rules.txt. A refusal is tried again, for ever.
ASKER = """
import gzip, json, os, sys, urllib.request
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
for question in sys.argv[1:]:
    body = {"model": "m", "messages": [{"role": "user", "content": question + open("rules.txt").read()}]}
    while True:
        try:
            with urllib.request.urlopen(url, json.dumps(body).encode()) as got:
                text = got.read()
            break
        except OSError:
            print("again", flush=True)
    text = gzip.decompress(text) if text[0] == 31 else text
    print(said := json.loads(text)["choices"][0]["message"]["content"], flush=True)
    open("said.txt", "a").write(said)
"""
SDK = """
import openai
client, messages = openai.OpenAI(), [{"role": "user", "content": "Add"}]
tools = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
while (said := client.chat.completions.create(model="m", messages=messages, tools=tools).choices[0].message).tool_calls:
    messages += [said, {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "3"}]
print(said.content, *(event.type for event in client.responses.create(model="m", input="Hi", stream=True)))
"""


def recorded(folder, steps, *command):
    (project := folder / "project").mkdir()
    for name, text in {"ask.py": ASKER, "sdk.py": SDK, "rules.txt": "\nBe brief."}.items():
        (project / name).write_text(text)
    env = {"HOME": str(folder / "home"), "XDG_STATE_HOME": str(folder / "home"), "HIVE_TSA_URL": "off"}

    def cli(*words, server=None):
        given = {"OPENAI_BASE_URL": server.options["base_url"], "OPENAI_API_KEY": "own-key"} if server else {}
        return run(RECORDERD, *words, env=env | given, cwd=project, input="")

    with model_server(steps) as server:
        done = cli("run", "--journal", "--", sys.executable, *command, server=server)
    assert done.returncode == 0, done.stderr
    [journal] = folder.glob("home/**/journal/*.jsonl")
    (project / "said.txt").unlink(missing_ok=True)

    def replay(*command, flags=("--trust",), server=None):
        return cli("journal", "replay", journal.stem, *flags, "--", *command, server=server)

    seqs = [event["seq"] for event in read_events(journal) if event["type"] == "model_call"]
    return SimpleNamespace(project=project, replay=replay, seqs=seqs, stdout=done.stdout, journal=journal)


@pytest.fixture(scope="module")
def asked(tmp_path_factory):
    steps = ["one", 529, 529, 529, "two", "three"]
    return recorded(tmp_path_factory.mktemp("asked"), steps, "ask.py", "a", "b", "c")


def asking(questions):
    return sys.executable, "ask.py", *questions


def divergence(done):
    assert done.returncode == 1, done.stderr
    return json.loads(done.stdout)["divergence"]


def test_a_script_on_the_openai_library_replays_with_no_key_and_no_server(folder):
    session = recorded(folder, [[("add", {"a": 1})], 500, "It is 3.", "Hello"], "sdk.py")
    done = session.replay(sys.executable, "sdk.py")
    assert (done.returncode, done.stdout) == (0, session.stdout), done.stderr
    assert "4 model calls replayed with no difference" in done.stderr


def test_calls_may_come_in_another_order_and_only_the_first_failure_of_a_call_is_repeated(asked, folder):
    with model_server([]) as server:
        done = asked.replay(*asking("cba"), flags=("--trust", "--keep", folder / "copy"), server=server)
    assert (done.returncode, done.stdout.split(), server.bodies) == (0, ["three", "again", "two", "one"], [])
    assert (folder / "copy/said.txt").read_text() == "threetwoone"
    assert not (asked.project / "said.txt").exists()


def test_a_difference_is_shown_and_stops_a_command_that_would_retry_for_ever(asked):
    script = f"trap '' TERM; {sys.executable} ask.py a x; echo went on"
    done = asked.replay("sh", "-c", script)
    assert done.returncode == 1
    assert "went on" not in done.stdout
    assert (
        f"request 2 differs from the recorded call at seq {asked.seqs[1]}\n  message 1 (user)\n    - b\n    + x\n"
        in done.stderr
    )
    assert asked.replay(*asking("axc"), flags=("--trust", "--ignore", "^[bx]$")).returncode == 0


def test_fewer_calls_or_more_are_a_difference_and_a_failing_command_keeps_its_status(asked):
    fewer, more = (divergence(asked.replay(*asking(each), flags=("--trust", "--json"))) for each in ("ab", "abca"))
    assert (fewer["kind"], fewer["seq"], more["kind"]) == ("fewer_calls", asked.seqs[-1], "more_calls")
    assert asked.replay("sh", "-c", f"{sys.executable} ask.py a b c; exit 7").returncode == 7


def test_until_goes_live_at_that_call_and_never_before(asked):
    flags = "--trust", "--until", str(asked.seqs[-1])
    with model_server(["live", "on"]) as server:
        assert asked.replay(*asking("axc"), flags=flags, server=server).returncode == 1
        assert not server.bodies
        done = asked.replay(*asking("abyz"), flags=flags, server=server)
    assert (done.returncode, done.stdout.split()) == (0, ["one", "again", "two", "live", "on"]), done.stderr
    assert "and 2 went live" in done.stderr


def test_nothing_runs_without_a_yes_or_from_a_journal_that_was_edited(asked, folder):
    done = asked.replay("touch", folder / "ran", flags=())
    assert (done.returncode, "add --trust" in done.stderr) == (3, True)
    (edited := folder / "edited.jsonl").write_bytes(asked.journal.read_bytes().replace(b'"one"', b'"won"'))
    done = run(RECORDERD, "journal", "replay", edited, "--trust", "--", "touch", folder / "ran")
    assert (done.returncode, "BROKEN" in done.stderr) == (3, True)
    assert not (folder / "ran").exists()


def test_at_a_terminal_it_asks_and_no_answer_is_not_taken_for_a_difference(asked):
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"\x04")
    command = RECORDERD, "journal", "replay", asked.journal, "--", *asking("abc")
    with open(keyboard), open(terminal) as stdin:
        done = subprocess.run(command, stdin=stdin, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, "really run again" in done.stderr, done.stdout) == (3, True, "")


def test_a_redacted_request_still_matches_but_a_redacted_answer_is_never_served(folder):
    session = recorded(folder, ["one", f"use {TOKEN}"], "ask.py", f"a {TOKEN}", "b")
    done = session.replay(*asking([f"a {TOKEN}", "b"]))
    assert (done.returncode, done.stdout) == (1, "one\n")
    assert f"redaction changed the answer to seq {session.seqs[1]}; --until {session.seqs[1]}" in done.stderr
    shown = session.replay(*asking([f"x {TOKEN}"])).stderr
    assert "+ x <redacted>" in shown
    assert TOKEN not in shown
