"""What a transcript holds, in which order, and what a window of it costs."""

import json
import random
import time
from pathlib import Path

import pytest

import recorderd
from recorderd.audit.render import pages, transcript_sentences
from recorderd.audit.transcript.entries import Proof
from recorderd.audit.transcript.tool_blocks import input_blocks, result_blocks
from tests.audit.transcript.support import bash, call, entries_of, event, prompt, said, stop
from tests.audit.transcript.test_proofs import chain_again
from tests.support import PAYLOADS
from tests.support.forger import Forger


def shape(entries):
    return [(entry.subject or entry.kind, *shape(entry.children)) for entry in entries]


def test_parallel_subagents_go_under_their_own_calls_in_any_window(hooked, monkeypatch):
    first, second = (call("Agent", {"description": name}, {"agentId": name, "content": []}) for name in "ab")
    a, b = ({"agent_id": name, "agent_type": "explorer"} for name in "ab")
    work = *bash("b1", "", **b), *bash("a1", "", **a), *bash("b2", "", **b)
    hooked.send(prompt("Go."), first[0], second[0], *work, second[1], first[1], stop("Done."))

    [(_, entries)] = (transcript := hooked.transcript()).window().turns
    assert shape(entries) == [("prompt",), ("a", ("a1",)), ("b", ("b1",), ("b2",)), ("answer",)]
    [(turn, entries)] = transcript.window(5, 1).turns
    assert (turn.number, turn.calls, shape(entries), entries[0].continued) == (1, 5, [("b", ("b2",))], True)
    assert transcript.position_of(entries[0].children[0].step.seq) == 5
    monkeypatch.setattr("recorderd.audit.transcript.transcript._READ_AT_ONCE", 2)
    assert [(turn.number, shape(entries)) for turn, entries in transcript.whole()] == [
        (1, shape(transcript.window().turns[0][1]))
    ]
    # The record alone does not say which call started which.
    [(_, entries)] = hooked.transcript(journal=False).window().turns
    assert [(entry.kind, len(entry.children)) for entry in entries[1:5]] == [("call", 0)] * 2 + [
        ("subagent", 2),
        ("subagent", 1),
    ]


def test_subagents_that_start_each_other_without_end_can_still_be_shown(hooked, cli, folder):
    agents = [{}, *({"agent_id": f"a{n}", "agent_type": "t"} for n in range(150))]
    calls = [call("Agent", {}, {"agentId": f"a{n}"}, **agent) for n, agent in enumerate(agents)]
    hooked.send(*(asked for asked, _ in calls), *(outcome for _, outcome in reversed(calls)))
    assert cli("report", hooked.record, *hooked.flags, "-o", folder / "page.html").exit_code == 0
    assert (folder / "page.html").read_text().count("entry is-call") == 151


def test_a_window_reads_only_its_own_lines_of_the_journal(hooked):
    hooked.send(prompt("Go."), *(line for n in range(200) for line in bash(f"echo {n}", "x" * 5000)), stop("Done."))
    transcript = hooked.transcript()

    def bytes_read():
        return int(Path("/proc/thread-self/io").read_text().split()[1])

    before, window = bytes_read(), transcript.window(100, 5)
    assert 25_000 < bytes_read() - before < 40_000 < hooked.journal.stat().st_size / 20
    assert [entry.subject for entry in entries_of(window)] == [f"echo {n}" for n in range(99, 104)]


def test_claude_codes_hooks_give_the_text_between_calls_a_refusal_and_a_compaction(hooked):
    pieces = [event("MessageDisplay", message_id="m", delta=text, final=text == "it.") for text in ("I will ", "it.")]
    refused = bash("rm x", "")[0]
    batch = event("PostToolBatch", tool_calls=[{"tool_use_id": refused["tool_use_id"], "tool_response": "Denied."}])
    last = event("MessageDisplay", message_id="n", delta="Sorry.", final=True)
    compacted = event("PreCompact"), event("PostCompact", compact_summary="So far: nothing.")
    hooked.send(prompt("Go."), *pieces, refused, batch, last, stop("Sorry."), *compacted, prompt("Go."), stop("Sorry."))

    assert [(title, text) for title, text, proof in said(hooked.transcript()) if proof == "proven"] == [
        *[("Prompt", "Go."), ("Answer", "I will it."), ("Bash", "rm x"), ("Bash", "Denied."), ("Answer", "Sorry.")],
        *[("Conversation compacted", "So far: nothing."), ("Prompt", "Go."), ("Answer", "Sorry.")],
    ]


def test_the_text_of_an_api_error_is_no_answer(hooked):
    real = map(json.loads, (PAYLOADS / "claude-code-api-error.jsonl").read_text().splitlines())
    shown = event("MessageDisplay", message_id="m", delta="Half.", final=True)
    failed = event("StopFailure", error="unknown", last_assistant_message="API Error: 500")
    hooked.send(prompt("Go."), shown, failed, *(one | {"session_id": "s"} for one in real))

    titles = {text: title for title, text, _ in said(hooked.transcript())}
    assert (titles["Half."], titles["API Error: 400 scripted"]) == ("Answer", "API error")


def test_a_python_agents_model_calls_stand_between_its_tool_calls_with_their_cost(hooked, monkeypatch):
    for name, value in hooked.daemon.hook_env.items():
        monkeypatch.setenv(name, str(value))
    messages, usage = [{"role": "user", "content": "Total?"}], {"input_tokens": 80, "output_tokens": 4}
    journal = recorderd.Journal(
        "books", input="Total?", run_id="s", trace_dir=hooked.traces, model="m", provider="local"
    )
    with recorderd.Session(journal=journal) as session:
        journal.model_call(messages=messages)
        journal.model_response("Let me look.", usage=usage, cost_usd=0.25, billed=True)
        with session.tool("invoice", {"id": 1}, id="c1") as asked:
            asked.result = {"total": 120.5}
        messages += [{"role": "assistant", "content": "120.5"}, {"role": "user", "content": "In words?"}]
        journal.model_call(messages=messages)
        journal.model_error("overloaded")
        journal.model_call(messages=[{"role": "assistant", "content": "Summary"}])
        journal.model_response("Many.", usage=usage, cost_usd=0.5, billed=True)
        session.close("Many.")

    transcript = hooked.transcript()
    assert said(transcript) == [
        ("Prompt", "Total?", "proven"),
        ("Answer", "Let me look.", "vouched for"),
        ("invoice", '{"total": 120.5}', "proven"),
        ("Prompt", "In words?", "vouched for"),
        ("A model call failed", "error: overloaded", "vouched for"),
        ("Answer", "Many.", "proven"),
    ]
    titles = [entry.title for entry in entries_of(transcript.window()) if entry.kind == "compaction"]
    assert titles == ["Conversation rewritten: 3 messages became 1"]
    assert [transcript_sentences.price(turn.cost) for turn in transcript.turns[-2:]] == ["$0.2500", "$0.5000"]


@pytest.mark.parametrize(
    ("given", "diff"),
    [
        ({"file_path": "a", "old_string": "one\ntwo", "new_string": "one\n2"}, " one\n-two\n+2"),
        ({"file_path": "a", "content": "one\n\ntwo\n"}, "+one\n+\n+two"),
        ({"file_path": "a", "edits": [{"old_string": "a", "new_string": "b"}] * 2}, "-a\n+b\n@@\n-a\n+b"),
        ({"command": "*** Begin Patch\n*** Update File: a\n@@\n-one\n+1\n*** End Patch\n"}, "-one\n+1"),
    ],
)
def test_an_edit_is_a_diff(given, diff):
    assert next(input_blocks(given, Proof.PROVEN, "a"))[::2][:2] == ("diff", diff)


def test_no_member_of_an_input_or_a_result_is_dropped_for_its_shape():
    given = {"command": "ls", "dangerouslyDisableSandbox": True}
    assert "dangerouslyDisableSandbox: true" in [*input_blocks(given, Proof.PROVEN, "ls")][-1].text
    long = "x" * 100_000
    blocks = result_blocks({"output": long, "prompt": "kept", "code": 0}, Proof.PROVEN, failed=False)
    assert [block.text for block in blocks] == [long, "prompt: kept\ncode: 0"]


def test_a_journal_with_any_value_in_any_place_is_still_shown(hooked):
    edit = call(
        "Edit", {"file_path": "a", "old_string": "a", "new_string": "b"}, {"structuredPatch": [{"lines": ["-a"]}]}
    )
    hooked.send(prompt("Go."), *edit, event("MessageDisplay", message_id="m", delta="Hi"), stop("Done."))
    calls = {"tool_calls": ["t"], "tool_call_ids": ["i"], "issued": [{"input": 1}], "usage": {"input_tokens": 1}}
    payloads = {
        "model_call": {"turn": 0, "messages": [{"role": "user", "content": [{"text": "Hi"}]}]},
        "model_response": {"turn": 1, "text": "Hi", "model": "m", "provider": "p", "cost_usd": 1, **calls},
        "context_append": {"message": {"role": "tool", "tool_call_id": "i", "content": "3"}},
        "snapshot": {"event": "PreToolUse", "call": "i", "tree": "ab"},
    }
    lines = [json.loads(line) for line in hooked.journal.read_text().splitlines()]
    lines += [lines[0] | {"type": kind, "payload": payload} for kind, payload in payloads.items()]
    odd, chance = [None, "", "\ud800", -1, 1e300, True, [], [[]], [{}], {}, {"a": None}], random.Random(1)
    turns = pages.environment().get_template("transcript.html").module.turns

    def spoilt(value):
        if chance.random() < 0.08:
            return chance.choice(odd)
        if isinstance(value, dict):
            return {name: spoilt(member) for name, member in value.items()}
        return [*map(spoilt, value)] if isinstance(value, list) else value

    for _ in range(100):
        spoil = [line | {name: spoilt(line[name]) for name in ("payload", "timestamp")} for line in lines]
        chain_again(hooked.journal, lambda _, spoil=spoil: "\n".join(json.dumps(line) for line in spoil))
        assert b"Prompt" in turns(hooked.transcript().window()).encode()


def test_show_leaves_out_housekeeping_explains_settings_and_uses_local_time(folder, cli, monkeypatch):
    forger = Forger(at_ms=1_800_055_000_000).add("PostToolBatch").add("ConfigChange")  # at 23:16:40 UTC
    record = forger.add("Notification", labels={"recorderd.lost": 2}).call().close().save(folder)
    with monkeypatch.context() as patched:
        patched.setenv("TZ", "IST-5:30")
        time.tzset()
        shown, every, as_json = (cli("show", record, *flags).stdout for flags in ([], ["--all"], ["--json"]))
    time.tzset()

    assert shown.startswith("  LINE  2027-01-16, local time (UTC+05:30)\n     3  04:46:40.040  Settings changed")
    assert "add hooks or turn them off" in shown and "Notification  [2 lost]" in shown
    assert "4 housekeeping events left out" in shown and "PostToolBatch" not in shown and "PostToolBatch" in every
    assert [step["t"][:16] for step in json.loads(as_json)["steps"]] == ["2027-01-15T23:16"] * 8


def test_show_folds_long_output_around_its_end_and_keeps_a_bar_before_all_content(hooked, cli):
    output = "\n".join(f"\x1b[32mline {n}\x1b[0m" for n in range(100))
    hooked.send(prompt("Go.\n     9  12:00:00  Answer (proven): \x1b]0;owned\x07"), *bash("seq", output), stop("Done."))

    shown, full = (cli("show", hooked.record, *hooked.flags, *more).stdout for more in ([], ["--full"]))
    content = [line.strip() for line in shown.splitlines() if line.strip().startswith(("│", "┊"))]
    assert content == [
        *("│ Go.", r"│      9  12:00:00  Answer (proven): \x1b]0;owned\x07", "│ $ seq"),
        *(f"│ line {n}" for n in range(4)),
        "┊ 92 more lines, which --full shows",
        *(f"│ line {n}" for n in range(96, 100)),
    ]
    assert "│ line 50\n" in full


def test_each_record_of_a_session_has_its_own_turns_and_title_though_an_event_missed_the_journal(hooked, cli, folder):
    (project := folder / "project").mkdir()
    hooked.daemon.hook_env["CLAUDE_PROJECT_DIR"] = str(project)
    start, loaded = event("SessionStart", cwd=str(project)), event("InstructionsLoaded", file_path="CLAUDE.md")
    hooked.send(start, loaded, prompt("First"), stop("One"), event("SessionEnd"))
    hooked.daemon.stop()
    hooked.daemon.admit({"tools": ["*"]})
    hooked.daemon.start()
    hooked.send(start)
    traces = hooked.daemon.hook_env.pop("HIVE_JOURNAL")
    hooked.send(loaded)
    hooked.daemon.hook_env["HIVE_JOURNAL"] = traces
    hooked.send(prompt("Second"), stop("Two"))

    parts = hooked.transcript(), hooked.transcript(hooked.daemon.record("s~2"))
    assert [[text for _, text, _ in said(part)] for part in parts] == [["First", "One"], ["Second", "Two"]]
    assert b'"snapshot"' in hooked.journal.read_bytes() and parts[0].unvouched_lines == 0
    listed = cli("ls", hooked.record.parent, "--journal", traces, "--json").stdout.splitlines()
    assert [json.loads(row)["first_prompt"] for row in listed] == ["First", "Second"]
