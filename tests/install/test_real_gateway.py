"""The real runtimes and a plain script behind the gateway of `recorderd run`."""

import json
import re
import sys
import uuid

import pytest

from recorderd import materialize, read_events
from tests.install import sessions
from tests.install.sessions import START, bash, claude, one_call, prompt
from tests.journal.runs import their_harness
from tests.support import recorderd
from tests.support.daemon import lines_of
from tests.support.machine import PROJECT, Machine

RUN = ("recorderd", "run", "--journal", "--")
NOWHERE = "http://127.0.0.1:9"  # inside the machine, where nothing listens there
SCRIPTS = {"claude": sessions.CLAUDE_SCRIPTS, "codex": sessions.CODEX_SCRIPTS, "gemini": sessions.GEMINI_SCRIPTS}
PLAIN = f"""
import openai
client, messages = openai.OpenAI(), [{{"role": "user", "content": {prompt("plain")!r}}}]
tools = [{{"type": "function", "function": {{"name": "add", "parameters": {{"type": "object"}}}}}}]
ask = lambda: client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools).choices[0].message
while (said := ask()).tool_calls:
    messages += [said, {{"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "3"}}]
print(said.content)
"""


def only_journal(machine):
    [journal] = machine.data.glob("journal/*.jsonl")
    return journal


def of_type(journal, kind):
    return [event for event in read_events(journal) if event["type"] == kind]


def assert_kept(machine, received):
    """Each request comes back as the model got it, from a journal that the record vouches for to its last line."""
    journal = only_journal(machine)
    rebuilt = [materialize(journal, call["seq"]) for call in of_type(journal, "model_call")]
    assert received
    assert [each.state.body() for each in rebuilt] == [request["body"] for request in received]
    assert [each.reason for each in rebuilt] == [""] * len(received)
    assert len(of_type(journal, "model_response")) == len(received)
    assert not of_type(journal, "journal_gap")
    assert b"dummy-key" not in journal.read_bytes()
    record = max(machine.data.glob(f"records/{journal.stem}*.jsonl"), key=lambda path: path.stat().st_mtime)
    checked = json.loads(recorderd("journal", "trace", journal, "--verify", "--record", record, "--json").stdout)
    assert checked["ok"]
    assert checked["record"]["vouched"] == len(read_events(journal))
    return journal


def outcome(machine, done):
    """What a runtime printed, asked for and left. Parallel calls end in any order, and ids and times vary."""
    others = "recorderd:", "hook: ", "[STARTUP]"  # the last is Gemini CLI's profiler, which races with its own start
    said = [line for line in done.stderr.splitlines() if not line.startswith(others)]
    said = sorted(re.sub(r"[0-9a-f-]*\d[0-9a-f-]*", "N", line) for line in said)
    left = {path.name: path.read_bytes() for path in (machine.home / "project").iterdir() if path.is_file()}
    return done.stdout, said, [request["path"] for request in done.received], left


def verified(machine):
    return recorderd("verify", machine.data / "records")


@pytest.mark.parametrize("runtime", START)
def test_each_request_of_a_runtime_comes_back_from_the_journal_that_has_its_hook_events(machine, runtime, folder):
    if runtime == "gemini":
        machine.run("recorderd", "install", "gemini")
    proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy"), NOWHERE)

    done = machine.run(*RUN, *START[runtime]("full"), scripts=SCRIPTS[runtime], env=proxies)

    assert done.stdout.strip() == SCRIPTS[runtime]["full"][-1]
    (folder / "bare").mkdir()
    with Machine(folder / "bare") as bare:
        assert outcome(machine, done) == outcome(bare, bare.run(*START[runtime]("full"), scripts=SCRIPTS[runtime]))
    journal = assert_kept(machine, done.received)
    assert of_type(journal, "tool_call")
    assert not of_type(journal, "context_compaction") + of_type(journal, "context_rewound")
    side = [call["payload"] for call in of_type(journal, "model_call") if call["payload"].get("inline")]
    assert [call["request_class"] for call in side] == ["subagent"] * 2 * (runtime == "claude")
    run = json.loads(recorderd("journal", "trace", journal, "--json").stdout)["run"]
    assert (run["input_tokens"], run["output_tokens"]) == (10 * len(done.received), 5 * len(done.received))
    [project] = json.loads(recorderd("journal", "costs", "-d", journal.parent, "--json").stdout)["projects"]
    assert (project["project"], project["cost_usd"]) == (PROJECT, run["cost_usd"])
    assert run["cost_usd"] > 0
    checked = verified(machine)
    assert checked.returncode == 0, checked.stdout
    issued = sum(len(answer["payload"]["tool_calls"]) for answer in of_type(journal, "model_response"))
    assert f"All {issued} calls that passed the gateway were reported." in done.stderr
    assert "another input" not in done.stderr


def test_a_plain_script_gets_a_journal_of_its_own(machine):
    machine.write("project/agent.py", PLAIN)
    scripts = {"plain": [[("add", {"a": 1, "b": 2})], "It is 3."]}
    env = {"OPENAI_BASE_URL": f"{machine.env['ANTHROPIC_BASE_URL']}/v1", "http_proxy": NOWHERE}

    done = machine.run(*RUN, sys.executable, "agent.py", scripts=scripts, env=env)

    assert done.stdout == "It is 3.\n"
    assert of_type(assert_kept(machine, done.received), "run_finished")
    checked = verified(machine)
    assert checked.returncode == 0, checked.stdout


def test_claude_code_goes_on_in_one_journal_over_runs_whatever_the_project_says(machine):
    model = machine.env["ANTHROPIC_BASE_URL"]
    machine.write(".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": f"{model}/users"}})
    projects = {"ANTHROPIC_BASE_URL": f"{model}/projects", "HTTP_PROXY": NOWHERE, "NO_PROXY": "", "no_proxy": ""}
    machine.write("project/.claude/settings.json", {"env": projects})
    session = str(uuid.uuid4())

    first = machine.run(*RUN, *claude("one", "--session-id", session), scripts=one_call("claude"))
    second = machine.run(*RUN, *claude("one", "--resume", session), scripts=one_call("claude"))
    before = of_type(only_journal(machine), "context_compaction")
    third = machine.run(*RUN, "claude", "-p", "/compact", "--resume", session)
    fourth = machine.run(*RUN, *claude("one", "--resume", session), scripts=one_call("claude"))

    received = [request for done in (first, second, third, fourth) for request in done.received]
    assert {request["path"] for request in received} == {"/users/v1/messages?beta=true"}
    assert "is not heeded" in first.stderr
    journal = assert_kept(machine, received)
    calls = [call["payload"] for call in of_type(journal, "model_call")]
    assert [call["turn"] for call in calls] == list(range(len(received)))
    assert [call["phase"] for call in calls] == ["act"] * 4 + ["compaction"] * len(third.received) + ["act"] * 2
    assert (len(before), len(of_type(journal, "context_compaction"))) == (0, 1)
    assert not of_type(journal, "model_swap")


@pytest.mark.interop
def test_hiveloom_verifies_such_a_journal_and_rebuilds_its_requests_without_their_cache_marks(machine):
    harness = their_harness(machine.home / "project", "ledger")  # it reads only a harness's journals
    traces = harness.relative_to(machine.home / "project") / ".hiveloom/traces"
    machine.run(*RUN, *claude("one"), scripts=one_call("claude"), env={"HIVE_JOURNAL": str(traces)})
    [journal] = harness.glob(".hiveloom/traces/*-*.jsonl")

    def trace(*words):
        command = ("hiveloom", "trace", journal.stem, "--dir", traces.parents[1], "--json", *words)
        return json.loads(machine.run(*command, env={"HIVELOOM_TRUST": "always"}).stdout)

    assert trace("--verify")["ok"]
    rebuilt = trace("--materialize", of_type(journal, "model_call")[-1]["seq"])
    assert rebuilt["faithful"]
    assert rebuilt["request"]["messages"][-1]["content"][0]["type"] == "tool_result"


def test_the_observer_passes_over_the_gateway_and_no_other_port_of_loopback(machine):
    machine.run("recorderd", "admission", "init", "--boundary")
    path = machine.home / "project/.claude/hive-admission.json"
    policy = json.loads(path.read_text())
    path.write_text(json.dumps(policy | {"hosts": [], "boundary": policy["boundary"] | {"hosts": []}}))
    scripts = {"one": [[bash("(echo > /dev/tcp/127.0.0.1/9) 2>&1; true")], "Done."]}

    done = machine.run("recorderd", "run", "--gateway", "--", *claude("one"), scripts=scripts)

    assert len(done.received) == 2
    assert not list(machine.data.glob("journal/*"))
    [boundary] = machine.data.glob("records/boundary*.jsonl")
    labels = [line.get("labels", {}) for line in lines_of(boundary)]
    assert [each["recorderd.peers"] for each in labels if "recorderd.peers" in each] == ["localhost,127.0.0.1,9"]
    assert sum("recorderd.model" in each for each in labels) == 2


def test_another_user_can_do_nothing_with_the_address_on_codexs_command_line(machine):
    find = "grep -ahoE 'http://127.0.0.1:[0-9]+/[0-9a-f]{32}/openai' /proc/[0-9]*/cmdline | head -1"
    post = "fetch(process.argv[1], {method: 'POST', body: '{}'}).then(r => console.log(r.status))"
    attempt = f'"$(command -v node)" -e "{post}" "$({find})/count_tokens"'
    command = f"({attempt}; setpriv --reuid 65534 {attempt}) > statuses"

    done = machine.run(*RUN, *START["codex"]("one"), scripts={"one": [[sessions.exec_command(command)], "Done."]})

    assert (machine.home / "project/statuses").read_text().split() == ["200", "403"]
    assert_kept(machine, done.received)


def test_codex_with_an_api_key_goes_by_the_base_url_of_its_built_in_provider(machine):
    url = f"{machine.env['ANTHROPIC_BASE_URL']}/mine/v1"
    flags = ("-c", "model_provider=openai", "-c", f"openai_base_url={url}")

    done = machine.run(
        *RUN, *START["codex"]("one", *flags), scripts=one_call("codex"), env={"CODEX_API_KEY": "dummy-key"}
    )

    assert {request["path"] for request in done.received} == {"/mine/v1/responses"}
    assert "WebSocket" in done.stderr
    assert_kept(machine, done.received)
