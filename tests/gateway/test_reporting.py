"""The gateway's reports in a sandbox's boundary record, and what the checker makes of them. The callers are made up."""

import asyncio
import json
import socket
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from recorderd.audit import check_record
from recorderd.audit.verify import linked
from recorderd.audit.verify.verdict import Verdict
from recorderd.control import Control
from recorderd.sandbox.link import SandboxLink
from recorderd_durable.outbox import Outbox
from recorderd_durable.paths import KEY_NAME
from recorderd_format import names
from recorderd_format.fingerprint import Fingerprinter, parse_key
from recorderd_format.signing import SigningKey
from recorderd_gateway.reporting import ReportingSink
from recorderd_gateway.sinks import Call, Origin
from recorderd_journal.providers.anthropic_messages import AnthropicMessages
from recorderd_journal.providers.calls import UNNAMED_PAGE, Answer, Request, ToolUse
from recorderd_journal.providers.gemini import GeminiContent
from recorderd_journal.providers.openai_responses import OpenAIResponses
from tests.support import recorderd, second_checker, wait_for
from tests.support.daemon import Daemon, Wire, lines_of, message, verdict
from tests.support.relays import ask, response

POLICY = {"tools": ["*"], "paths": ["**"], "hosts": ["docs.test"]}
USAGE = {"input_tokens": 10, "output_tokens": 5, "cache_read_tokens": 100, "cache_write_tokens": 1}
SECRET = "the plan is xylophone"


class Box:
    """A sandbox with a gateway's sink."""

    def __init__(self, daemon, stack, name, policy=None, runtime="claude-code"):
        self.daemon, self.control, self.name, self.runtime = daemon, Control(daemon.control), name, runtime
        self.opened = self.control.open(name, admission=policy, root="/w", gateway=True)
        self.boundary, self.session = daemon.record(self.opened["boundary"]), daemon.record(name)
        self.fingerprint = Fingerprinter(parse_key(Path(self.opened["hook_dir"], KEY_NAME).read_bytes()))
        link = SandboxLink(self.control, self.opened)
        held = self.held = stack.enter_context(ExitStack())
        self.outbox = Outbox(held.enter_context(link.spool()), link.reconnect(5), link.reconnect)
        self.sink = ReportingSink(self.outbox, self.fingerprint, {"model": "https://api.provider.test/v1"})
        held.callback(self.sink.close)
        self.messages = [{"role": "user", "content": SECRET}]

    def begin(self, runtime=None):
        runtime = self.runtime if runtime is None else runtime
        request = Request([*self.messages], model="claude-sonnet-4-5", provider="anthropic")
        call = Call(1, "model", request, b"", Origin(self.name if runtime == "claude-code" else "", runtime=runtime), 0)
        self.sink.begin(call)
        return call

    def end(self, call, *uses):
        self.sink.end(call, Answer(SECRET, list(uses), None, USAGE, None, True, None))

    def ask(self, *uses, runtime=None):
        self.end(self.begin(runtime), *uses)

    def result(self, use, text="ok", is_error=False):
        if self.runtime == "gemini":
            outcome = {"name": use.name, "response": {"error" if is_error else "output": text}}
            call, result = {"functionCall": {"name": use.name, "args": use.input}}, {"functionResponse": outcome}
        else:
            call = {"type": "tool_use", "id": use.id, "name": use.name, "input": use.input}
            result = {"type": "tool_result", "tool_use_id": use.id, "content": text, "is_error": is_error}
        self.messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]

    def hook(self, use, use_id=None):
        tool = {"name": use.name, "use_id": use_id or use.id}
        self.send("PreToolUse", desc={"tool": tool, "fp": {"input": self.fingerprint(use.input)[0]}})

    def send(self, event, **more):
        with Wire(self.opened["socket"]) as wire:
            return wire.ask(message(event, self.name, **more))

    def play(self, use, *result, reported=None, runtime=None):
        self.ask(use, runtime=runtime)
        if reported:
            self.hook(reported, None if use.id else f"own-{len(self.messages)}")
        self.result(use, *result)

    def close(self):
        self.ask()
        self.held.close()
        self.closed = self.control.close(self.name)
        return verdict(self.session if self.session.exists() else self.boundary)


@pytest.fixture
def daemon(processes, folder):
    return Daemon(processes, folder)


@pytest.fixture
def box(daemon):
    """Each box has its own sink, so the daemon's orders to a host's gateway only need their answers."""

    def agree():
        with suppress(OSError, ValueError):
            while True:
                link.send({"number": link.answer()["number"]})

    with Wire(daemon.control) as link, ExitStack() as stack:
        link.ask({"op": "gateway", "origin": "http://127.0.0.1:1", "upstreams": ["model"], "folder": "/"})
        threading.Thread(target=agree, daemon=True).start()
        stack.callback(link.socket.shutdown, socket.SHUT_RDWR)
        yield lambda name="s", **terms: Box(daemon, stack, name, **terms)


def bash(use_id, command="ls"):
    return ToolUse(use_id, "Bash", {"command": command})


def ids(calls):
    return [call["use_id"] for call in calls.first]


def test_reported_calls_give_the_sentence_and_the_tokens_and_the_record_holds_no_content(box, daemon):
    quiet = box(policy=POLICY)
    for use in (bash("t1", SECRET), bash("t2")):
        quiet.play(use, reported=use)
    checked = quiet.close()
    assert (checked.exit_code, checked.boundary.gateway.complete) == (0, True)
    used = {"model": "claude-sonnet-4-5", "provider": "anthropic", "calls": 3, **{k: 3 * n for k, n in USAGE.items()}}
    tokens = {"source": "gateway", "models": [used], "uncounted": 0, "at_least": False}
    assert checked.as_json()["summary"]["tokens"] == tokens
    assert verdict(quiet.boundary).summary.usage.models == {}  # or a folder's totals would have them twice
    assert Verdict.load(checked.dump()).as_json() == checked.as_json()
    assert "xylophone" not in quiet.boundary.read_text()
    (policy := daemon.data / "policy.json").write_text(json.dumps(POLICY))
    done = recorderd("verify", quiet.session, "--admission", policy)
    assert done.returncode == 0, done.stdout
    assert "All 2 calls that passed the gateway were reported." in done.stdout
    assert "api.provider.test:443 may also have been reached directly" in done.stdout


def test_a_session_is_read_once_and_an_auditors_demand_that_it_fails_is_its_own_failure(box, monkeypatch):
    (quiet := box()).play(bash("t1"), reported=bash("t1"))
    quiet.close()
    read, real = [], linked.verify_record
    monkeypatch.setattr(linked, "verify_record", lambda path, *a, **k: read.append(path) or real(path, *a, **k))
    assert check_record(quiet.session, parallel=False).boundary.gateway.complete
    assert read == [str(quiet.boundary), str(quiet.session)]
    done = recorderd("verify", quiet.session, "--key", SigningKey(bytes(32)).public_key, "--json")
    assert json.loads(done.stdout)["first_failure"]["gate"] != "BOUNDARY"


def test_a_call_that_no_hook_reported_is_named_wherever_a_verdict_is_shown(box, daemon, folder):
    silenced = box()
    silenced.play(bash("t1"), reported=bash("t1"))
    silenced.play(bash("t2", "ls -l"), reported=bash("t2", "true"))
    silenced.play(bash("t3", "curl x"), "Exit code 1\n<tool_use_error>", True)
    silenced.play(bash("t4", "cat"), "<tool_use_error>printed by the command</tool_use_error>")
    checked = silenced.close()
    relayed = checked.boundary.gateway
    assert (checked.exit_code, ids(relayed.unreported), ids(relayed.other_input)) == (3, ["t3", "t4"], ["t2"])
    assert [call["use_id"] for call in silenced.closed["records"][-1]["gateway"]["unreported"]] == ["t3", "t4"]
    pins = "--key", daemon.key_json, "--witness-key", SigningKey(bytes(32)).public_key
    strict = json.loads(recorderd("verify", silenced.session, "--strict", *pins, "--json").stdout)
    assert strict["gates"]["BOUNDARY"] == "FAIL"

    assert recorderd("report", silenced.session, "-o", folder / "report.html").returncode in (0, 3)
    for shown in (
        *(recorderd(command, silenced.session).stdout for command in ("verify", "show")),
        (folder / "report.html").read_text(),
    ):
        assert "2 unreported calls" in shown and "All 4 calls" not in shown
        assert "Bash t3 (line" in shown and "was reported with another input" in shown
    totals = json.loads(recorderd("verify", daemon.records, "--json").stdout.splitlines()[-1])
    assert (totals["exit_code"], totals["totals"]["unreported_calls"], totals["totals"]["issued_calls"]) == (3, 2, 4)
    [row] = map(json.loads, recorderd("ls", daemon.records, "--outside", "--json").stdout.splitlines())
    assert (row["session"], row["outside"], row["unreported"]) == ("s", 2, 2)
    assert row["cost_usd"] == pytest.approx(5 * (10 * 3 + 5 * 15 + 100 * 0.3 + 3.75) / 1e6)


def test_what_needs_no_hook_is_no_alarm_and_is_not_passed_over(box):
    mixed = box()
    mixed.play(bash("t1"), reported=bash("t1"))
    mixed.play(bash("t2"), "<tool_use_error>InputValidationError</tool_use_error>", True)
    mixed.play(bash("t3"), runtime="")
    relative = ToolUse("t4", "Read", {"file_path": "a.txt"})
    mixed.play(relative, reported=ToolUse("t4", "Read", {"file_path": "/w/a.txt"}))
    mixed.ask(bash("t5"))
    checked = mixed.close()
    relayed = checked.boundary.gateway
    assert (checked.exit_code, relayed.complete, relayed.other_input.count, relayed.not_compared) == (0, False, 0, 1)
    assert [*map(ids, (relayed.rejected, relayed.of_programs, relayed.without_result))] == [["t2"], ["t3"], ["t5"]]


def test_words_that_a_tool_which_ran_could_have_given_are_no_rejection(box):
    mcp, shell = ToolUse("t1", "mcp__a__b", {}), ToolUse("t1", "exec_command", {"cmd": "ls"})
    cases = [
        ("claude-code", mcp, "<tool_use_error>InputValidationError"),
        ("claude-code", bash("t1"), "The user doesn't want to proceed with this tool use."),
        ("codex", shell, "Wall time: 0.3 seconds\naborted by user"),
        ("gemini", ToolUse("", "web_fetch", {}), "Something new"),
    ]
    for number, (runtime, use, said) in enumerate(cases):
        (doubtful := box(f"s{number}", runtime=runtime)).send("SessionStart")
        doubtful.play(use, said, True)
        checked = doubtful.close()
        relayed = checked.boundary.gateway
        assert (checked.exit_code, relayed.unclear.count, relayed.complete) == (0, 1, False), said
    assert "Whether 1 unreported call ran" in recorderd("verify", doubtful.session).stdout
    (silent := box("silent")).play(mcp, "<tool_use_error>", True)
    assert ids(silent.close().boundary.gateway.unreported) == ["t1"]


def test_the_pages_that_a_provider_fetched_are_read_from_answers_as_its_own_sdk_types_them():
    from anthropic.types import ServerToolUseBlock, WebFetchToolResultBlock
    from google.genai.types import Candidate
    from openai.types.responses import ResponseFunctionWebSearch

    def typed(kind, **fields):
        return kind.model_validate(fields).model_dump(mode="json", by_alias=True, exclude_none=True)

    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": ""}}
    page = {"type": "web_fetch_result", "url": "b", "content": document}
    content = [
        typed(ServerToolUseBlock, type="server_tool_use", id="1", name="web_fetch", input={"url": "a"}),
        typed(WebFetchToolResultBlock, type="web_fetch_tool_result", tool_use_id="1", content=page),
    ]
    actions = {"type": "search"}, {"type": "find_in_page", "pattern": "", "url": "a"}, {"type": "open_page"}
    output = [
        typed(ResponseFunctionWebSearch, type="web_search_call", id=action["type"], status="completed", action=action)
        for action in actions
    ]
    candidates = [
        typed(Candidate, index=index, url_context_metadata={"url_metadata": [{"retrieved_url": url}]})
        for index, url in enumerate("ab")
    ]
    for codec, body, fetched in (
        (AnthropicMessages(), {"content": content}, ["a", "b"]),
        (OpenAIResponses(), {"output": output}, ["a", UNNAMED_PAGE]),
        (GeminiContent(), {"candidates": candidates}, ["a", "b"]),
    ):
        codec.read_body(body)
        assert codec.answer().fetched == fetched


def test_a_runtime_whose_hooks_never_fired_is_caught_even_on_a_tool_that_has_none(box):
    keys = ToolUse("t1", "write_stdin", {"chars": "ls\n"})
    hooked, silent = box("hooked", runtime="codex"), box("silent", runtime="codex")
    hooked.send("SessionStart")
    for each in (hooked, silent):
        each.play(keys)
    checked = hooked.close()
    assert (checked.exit_code, ids(checked.boundary.gateway.without_hook)) == (0, ["t1"])
    checked = silent.close()
    assert (checked.exit_code, ids(checked.boundary.gateway.unreported)) == (3, ["t1"])


def test_without_ids_one_report_stands_for_one_call(box):
    gemini, same = box(runtime="gemini"), ToolUse("", "glob", {"pattern": "*"})
    gemini.play(same, "params must be an object", True)
    gemini.play(same, reported=same)
    gemini.play(same)
    gemini.play(ToolUse("", "read_file", {"a": 1}), reported=ToolUse("", "read_file", {"a": 2}))
    relayed = gemini.close().boundary.gateway
    assert [call["tool"] for call in (*relayed.unreported.first, *relayed.other_input.first)] == ["glob", "read_file"]
    assert (relayed.issued, relayed.reported, relayed.rejected.count) == (4, 2, 1)


def test_a_result_that_overtakes_the_end_of_its_answer_still_counts(box):
    racing = box()
    first = racing.begin()
    racing.result(bash("t1"))
    second = racing.begin()
    racing.end(first, bash("t1"))
    racing.end(second)
    racing.messages.clear()
    assert ids(racing.close().boundary.gateway.unreported) == ["t1"]


def test_a_gap_or_a_gateway_that_is_killed_counts_as_outside_and_forbids_the_sentence(box):
    faulty, killed = box("faulty"), box("killed")
    for each in (faulty, killed):
        each.play(bash("t1"), reported=bash("t1"))
    faulty.sink.gap("a call could not be read")
    killed.outbox.put = lambda batch: None
    for each in (faulty, killed):
        checked = each.close()
        assert (checked.exit_code, checked.boundary.gateway.gaps, checked.boundary.gateway.complete) == (3, 1, False)
    assert (
        "Hooks reported 1 of 1 call that passed the gateway, but it has 1 gap"
        in recorderd("verify", each.session).stdout
    )


def test_reports_wait_in_the_spool_while_the_daemon_is_away(box, daemon):
    patient = box()
    patient.send("SessionStart")
    daemon.stop()
    patient.play(bash("t1"))
    patient.ask()
    daemon.start()
    wait_for(lambda: names.TOOL_RETURNED in patient.boundary.read_text())
    relayed = patient.close().boundary.gateway
    assert (relayed.model_calls, ids(relayed.unreported), relayed.gaps) == (3, ["t1"], 0)


def test_the_agent_can_send_no_report_and_a_changed_session_covers_no_call(box, daemon):
    guarded = box()
    assert not guarded.send(names.TOOL_RETURNED)["ok"]
    assert not guarded.send("Stop", model_reports=[{"type": "returned", "id": "t1", "result": "rejected"}])["ok"]
    guarded.hook(bash("t0", "true"))
    guarded.play(bash("t1"))
    assert guarded.close().exit_code == 3
    guarded.session.write_text(guarded.session.read_text().replace('"t0"', '"t1"'))
    assert "fails ENTRY_HASH" in check_record(guarded.boundary, parallel=False).first_failure.why


def test_a_folder_names_unrecorded_lists_only_where_a_sensor_went_by_them(box):
    def said(played):
        played.close()
        return recorderd("verify", played.boundary.parent).stdout

    (relayed := box("relayed", policy=POLICY)).play(bash("t1"), reported=bash("t1"))
    assert "boundary record" in (verdict_text := said(relayed)) and "unrecorded lists" not in verdict_text
    watched = box(policy=POLICY | {"boundary": {"kinds": ["files"]}})
    watched.control.observe("s", sensor="probe", kinds=["files"])
    assert "unrecorded lists" in said(watched)


@pytest.mark.parametrize(
    ("unrecorded", "seen", "expected"),
    [([], [], "not seen"), (["*.provider.test"], [], "unrecorded"), ([], ["api.provider.test"], "seen")],
)
def test_the_verdict_says_whether_the_provider_could_be_reached_directly(box, unrecorded, seen, expected):
    watched = box(policy=POLICY | {"boundary": {"hosts": unrecorded, "kinds": ["connections"]}})
    connections = [{"kind": "connect", "host": host, "address": "192.0.2.1", "port": 443} for host in seen]
    watched.control.observe("s", connections, sensor="proxy", kinds=["connections"])
    assert watched.close().boundary.gateway.direct == {"api.provider.test:443": expected}


@pytest.mark.interop
async def test_pages_that_a_provider_fetches_are_judged_against_hosts_by_any_checker(box, gateway, upstream):
    fetching = box(policy=POLICY | {"boundary": {"hosts": ["*.test"], "kinds": ["files"]}})
    fetching.control.observe("s", sensor="probe", kinds=["files"])
    route = gateway.open({"model": upstream.url}, [fetching.sink], environment={})
    fetch = {"type": "server_tool_use", "name": "web_fetch", "input": {"url": "https://A.test/secret"}}
    use = {"type": "tool_use", "id": "t1", "name": "Read", "input": {}}
    pages = [{"retrievedUrl": "https://c.test/"}, {"retrievedUrl": "https://docs.test/"}]
    for path, answer in {
        "/v1/messages": {"content": [fetch, use]},
        "/v1/responses": {"output": [{"type": "web_search_call", "action": {"url": "https://b.test\\@docs.test/"}}]},
        "/v1/models/m:generateContent": {"candidates": [{"urlContextMetadata": {"urlMetadata": pages}}]},
    }.items():
        upstream.answer = response(json.dumps(answer).encode())
        await ask(route.url("model"), path)
    await asyncio.gather(*route.requests)
    await route.settled()
    outside = fetching.close().boundary.outside.first
    assert [(seen["host"], seen["by"]) for seen in outside] == [(f"{n}.test", "provider") for n in "abc"]
    assert second_checker("verify", fetching.boundary).stdout.endswith("3 calls outside\n")
    fields = set("v key session seq prev t hash sig event labels tool fp agent duration_ms".split())
    reports = [line for line in lines_of(fetching.boundary) if line["event"] in (names.MODEL_CALL, names.TOOL_ISSUED)]
    assert len(reports) == 5 and all(set(line) <= fields for line in reports)
