"""The gateway's process under `recorderd run`."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from recorderd import read_events
from recorderd.datadir.layout import MANIFEST, DataFolder
from tests.support import RECORDERD, recorderd, wait_for
from tests.support.daemon import Daemon, lines_of
from tests.support.machine import model

ASK = """
import json, os, urllib.request
body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}).encode()
with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as answer:
    print(json.load(answer)["choices"][0]["message"]["content"], flush=True)
"""
CALL = shlex.join([sys.executable, "-S", "-c", ASK])


@pytest.fixture(autouse=True)
def upstream(monkeypatch, folder):
    server = model.serve({})
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.chdir(folder)
    yield server
    server.shutdown()
    server.server_close()


def journals():
    return list(DataFolder().journal.glob("*.jsonl"))


def calls_in(journal):
    return sum(event["type"] == "model_call" for event in read_events(journal))


def is_open(url):
    with socket.socket() as probe:
        return not probe.connect_ex((urlsplit(url).hostname, urlsplit(url).port))


def test_the_gateway_can_be_turned_off_by_its_variable(upstream, monkeypatch):
    monkeypatch.setenv("HIVE_GATEWAY", "0")
    assert recorderd("run", "--journal", "printenv", "OPENAI_BASE_URL").stdout == f"{upstream.url}/v1\n"


def test_a_run_within_a_run_keeps_its_own_calls_and_each_is_kept_once(upstream):
    done = recorderd("run", "--journal", "sh", "-c", f"{CALL}; {RECORDERD} run sh -c {shlex.quote(f'{CALL}; {CALL}')}")
    assert done.stdout == "ok\n" * 3
    assert sorted(map(calls_in, journals())) == [1, 2]
    boundaries = DataFolder().records.glob("boundary*.jsonl")
    assert sorted(sum(line["event"] == "recorderd.ModelCall" for line in lines_of(path)) for path in boundaries) == [
        1,
        2,
    ]


WRAPPED = """
import openai, recorderd
ask = lambda client: client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hello"}])
client = openai.OpenAI(api_key="dummy")
with recorderd.Journal("here", input="Hello") as here, recorderd.Journal("there", input="", trace_dir="t") as there:
    ask(here.wrap(client))
    ask(there.wrap(client))
    ask(client)
"""


def test_a_call_that_a_wrapped_client_journals_is_kept_and_priced_once(upstream):
    done = recorderd("run", "--journal", sys.executable, "-c", WRAPPED)
    assert "3 model calls" in done.stderr, done.stderr
    assert sorted(map(calls_in, journals())) == [1, 2]
    projects = json.loads(recorderd("journal", "costs", "--json").stdout)["projects"]
    assert sum(project["input_tokens"] for project in projects) == 30
    assert not [name for request in upstream.received for name in request["headers"] if "recorderd" in name.lower()]


REPORTED = """
import openai, recorderd
from langchain_openai import ChatOpenAI
from recorderd.adapters.langchain import RecordingHandler
messages = [{"role": "user", "content": "Hello"}]
ask = lambda: openai.OpenAI(api_key="dummy").chat.completions.create(model="gpt-4o", messages=messages)
with recorderd.Session(journal=recorderd.Journal("adapted", input="Hello")) as session:
    ChatOpenAI(model="gpt-4o", api_key="dummy").invoke("Hi", {"callbacks": [RecordingHandler(session)]})
for name, options in {"own": {}, "summary": {"level": "summary"}, "there": {"trace_dir": "t"}}.items():
    with recorderd.Journal(name, input="Hello", model="gpt-4o", provider="openai", **options) as journal:
        journal.model_call(messages=messages)
        journal.model_response("ok", usage=ask().usage)
ask()
"""


def test_a_call_that_an_adapter_or_the_program_journals_is_kept_as_sent_and_priced_once(folder):
    done = recorderd("run", "--journal", sys.executable, "-c", REPORTED)
    assert "5 model calls" in done.stderr, done.stderr
    assert max(map(calls_in, journals())) == 5
    runs = json.loads(recorderd("journal", "costs", "--runs", "--json").stdout)["runs"]
    assert sorted(run["input_tokens"] for run in runs) == [10, 10, 10, 20]
    assert sum(run["cost_usd"] for run in runs) == pytest.approx(5 * min(run["cost_usd"] for run in runs))
    assert not [*folder.rglob(".priced-*"), *DataFolder().journal.glob(".priced-*")]


def test_a_process_that_outlives_the_command_is_relayed_until_it_ends(folder):
    os.mkfifo(folder / "go")
    later = f"(read _ < go; {CALL}) > later 2>&1 < /dev/null &"
    done = recorderd("run", "--journal", "sh", "-c", f"printenv OPENAI_BASE_URL; {later}")
    (folder / "go").write_text("\n")
    wait_for(lambda: not is_open(done.stdout.strip()))
    assert (folder / "later").read_text() == "ok\n"
    assert "goes on relaying" in done.stderr
    assert not journals()


def started(script):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([RECORDERD, "run", "--journal", "sh", "-c", script], text=True, **pipes)


def test_a_command_whose_supervisor_is_killed_keeps_its_gateway_and_the_record_vouches_for_the_journal():
    with started(f"{CALL}; read _; {CALL}") as running:
        assert running.stdout.readline() == "ok\n"
        running.kill()
        running.wait()
        assert running.communicate("\n")[0] == "ok\n"
    wait_for(lambda: journals() and (DataFolder().records / journals()[0].name).exists())
    [journal] = journals()
    wait_for(lambda: lines_of(DataFolder().records / journal.name)[-1]["event"] == "Seal")
    checked = recorderd("journal", "trace", journal, "--verify", "--record", journal.stem, "--json")
    assert json.loads(checked.stdout)["record"]["vouched"] == len(read_events(journal))
    assert calls_in(journal) == 2


def test_a_gateway_that_is_killed_is_told_of_and_calls_fail_at_once():
    with started(f"{CALL}; read _; {CALL}") as running:
        assert running.stdout.readline() == "ok\n"
        children = Path(f"/proc/{running.pid}/task/{running.pid}/children").read_text().split()
        [gateway] = [child for child in children if Path(f"/proc/{child}/comm").read_text() == "recorderd-relay\n"]
        os.kill(int(gateway), signal.SIGKILL)
        _, said = running.communicate("\n", timeout=60)
    assert running.returncode == 1
    assert "the gateway stopped early" in said


def test_a_name_that_another_daemon_took_first_is_neither_named_nor_closed_by_the_run(processes, folder):
    other = Daemon(processes, folder, data=DataFolder().root)
    other.send("SessionStart")
    other.stop()

    done = recorderd("run", "--gateway", "--", "sh", "-c", f'echo s.jsonl >> "$HIVE_HOOK_DIR/{MANIFEST}"; {CALL}')

    assert (done.returncode, other.events()) == (0, ["RecorderKey", "SessionStart"])
    assert recorderd("verify", *DataFolder().records.glob("boundary*[0-9a-f].jsonl")).returncode == 0
