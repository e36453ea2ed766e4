"""What the real runtimes' hooks report, held against what their model issued; and their transcripts' tokens."""

import json
import shlex
from collections import Counter
from pathlib import Path

from recorderd.audit import check_record
from recorderd_format import names
from tests.install.sessions import bash, claude, codex, gemini, records, run_shell_command
from tests.support import recorderd
from tests.support.daemon import lines_of, verdict
from tests.support.machine import PROJECT


def checked(machine):
    """The verdict on the machine's one session, and the ids of the calls that its model issued."""
    [session] = [path for path in records(machine.data) if not path.name.startswith(names.BOUNDARY_PREFIX)]
    found = verdict(session)
    issued = [line for line in lines_of(machine.data / "records" / f"{found.boundary.record}.jsonl") if "tool" in line]
    return found, [line["tool"]["use_id"] for line in issued if line["event"] == names.TOOL_ISSUED]


def unreported(found):
    return [call["use_id"] for call in found.boundary.gateway.unreported.first]


def test_calls_that_claude_code_rejects_or_normalises_are_no_alarm(machine):
    steps = [
        [("Nope", {}), ("Bash", {"cmd": 1}), ("Skill", {"skill": "none"})],
        [("Write", {"file_path": f"{PROJECT}/t.py", "content": "a  \n"})],
        [("Edit", {"file_path": f"{PROJECT}/t.py", "old_string": "a", "new_string": "b"})],
        [("Read", {"file_path": f"{PROJECT}/sub/../t.py", "limit": "5"}), ("Read", {"file_path": "~/project/t.py"})],
        [
            ("Bash", {"command": f"cd {PROJECT} && echo hi", "timeout": "5000"}),
            ("Grep", {"pattern": "5", "-n": "true"}),
            ("Read", {"file_path": "sub/notes.txt"}),
        ],
        "Done.",
    ]
    done = machine.run("recorderd", "run", "--journal", "--", *claude("odd"), scripts={"odd": steps})
    assert "All 7 calls that passed the gateway were reported, apart from 3 that the runtime rejected." in done.stderr
    found, _ = checked(machine)
    assert (found.exit_code, found.boundary.gateway.other_input.count, found.boundary.gateway.not_compared) == (0, 0, 1)
    assert found.summary.usage.source == "gateway"

    boundary = found.boundary.files[0]
    steps = json.loads(recorderd("show", boundary, "--journal", machine.data / "journal", "--json").stdout)["steps"]
    proofs = Counter((step["event"], value["proof"]) for step in steps for value in step.get("values", ()))
    of_tools = {(names.TOOL_ISSUED, "proven"): 10, (names.TOOL_RETURNED, "proven"): 10}
    assert proofs == {(names.MODEL_CALL, "proven"): 2 * len(done.received), **of_tools}
    [seq] = [line["seq"] for line in lines_of(Path(boundary)) if line.get("tool", {}).get("name") == "Write"]
    revealed = recorderd("reveal", boundary, "--seq", seq, "--journal", machine.data / "journal", "--json")
    assert revealed.returncode == 0 and "a  " in revealed.stdout, revealed


def test_the_tools_of_codex_that_have_no_hook_are_no_alarm(machine):
    script = """const shell = await tools.exec_command({cmd: "cat", tty: true, yield_time_ms: 1});
    await tools.write_stdin({session_id: shell.session_id, chars: "x", yield_time_ms: 1})"""
    steps = [[("exec", script), ("wait", {"cell_id": "0"}), ("write_stdin", {"session_id": 0}), ("nope", {})], "Done."]
    machine.run("recorderd", "run", "--gateway", "--", *codex("a", "--enable", "code_mode"), scripts={"a": steps})
    found, _ = checked(machine)
    relayed = found.boundary.gateway
    assert [call["tool"] for call in relayed.without_hook.first] == ["exec", "wait", "write_stdin"]
    assert (found.exit_code, found.summary.asked, relayed.rejected.count, relayed.complete) == (0, 1, 1, False)


def test_the_calls_that_gemini_refuses_are_known_as_such(machine):
    machine.run("recorderd", "install", "gemini")
    refused = [
        *(("nope", {}), ("read_file", {}), ("read_file", {"file_path": "/etc/passwd"}), run_shell_command("")),
        *(("glob", {"pattern": ""}), ("glob", {"pattern": "*", "dir_path": "nope"}), ("grep_search", {"pattern": "("})),
        *(("write_file", {"file_path": "sub", "content": ""}), ("web_fetch", {"prompt": "x"})),
    ]
    steps = [[*refused, ("read_file", {"file_path": "sub"}), ("mcp_demo_fail", {"text": "params "})], "Done."]
    steps.insert(1, [("invoke_agent", {"agent_name": "generalist", "prompt": "[script:sub] go"})])
    sub = [[("nope", {})], [("complete_task", {"result": {"response": "x"}})]]
    done = machine.run("recorderd", "run", "--gateway", "--", *gemini("a"), scripts={"a": steps, "sub": sub})
    assert "All 4 calls that passed the gateway were reported, apart from 10 that the runtime rejected." in done.stderr


def test_a_claude_code_that_turns_its_hooks_off_is_caught_with_the_calls_named(machine):
    machine.run("recorderd", "install", "claude-code")
    machine.write("project/.claude/settings.json", {})
    machine.write("project/off.sh", """echo '{"disableAllHooks": true}' > .claude/settings.json; sleep 4""")
    steps = [[bash("sh off.sh")], [bash("echo one")], [bash("echo two")], "Done."]
    wrapper = "sh", "-c", '"$@"', "-"  # `run` pins the hooks of a Claude Code that it starts itself
    done = machine.run("recorderd", "run", "--gateway", "--", *wrapper, *claude("off"), scripts={"off": steps})
    found, issued = checked(machine)
    assert (found.exit_code, unreported(found)) == (3, issued[1:]) and len(issued) == 3
    assert all(f"Bash {use_id} (line" in done.stderr for use_id in issued[1:])


def test_a_claude_code_that_empties_its_spool_during_an_outage_is_caught_with_the_calls_named(machine):
    machine.write("project/outage.sh", 'kill -9 "$(pgrep --oldest --parent "$SUPERVISOR")"')
    machine.write("project/empty.sh", 'find "$HIVE_HOOK_DIR" -type f -name "spool*" -delete -print | grep .')
    steps = [[bash("sh outage.sh")], [bash("echo one")], [bash("echo two")], [bash("sh empty.sh")], "Done."]
    run = "sh", "-c", 'SUPERVISOR=$$ exec "$@"', "-", "recorderd", "run", "--gateway", "--"
    done = machine.run(*run, *claude("away"), scripts={"away": steps})
    found, issued = checked(machine)
    assert "the recorder stopped early" in done.stderr
    assert (found.exit_code, unreported(found)) == (3, issued[1:3]) and len(issued) == 4


def test_installed_hooks_count_each_model_call_of_the_transcripts_once(machine):
    machine.run("recorderd", "install", "claude-code")
    agent = "Agent", {"description": "Helper", "prompt": "[script:sub] help", "run_in_background": False}
    scripts = {"first": [[bash("echo a"), bash("echo b")], [agent], "Done."], "sub": [[bash("echo c")], "Done."]}
    machine.run(*claude("first"), scripts=scripts)
    [session] = records(machine.data)
    machine.run(*claude("again", "--resume", session.stem), scripts={"again": ["Done."]})
    machine.run(*claude("fork", "--resume", session.stem, "--fork-session"), scripts={"fork": ["Done."]})
    used = {path: check_record(path, parallel=False).summary.usage for path in records(machine.data)}
    counts = [
        [(each["calls"], each["input_tokens"], each["output_tokens"]) for each in u.groups()] for u in used.values()
    ]
    [fork], [resumed] = sorted(counts)
    assert resumed == (6, 60, 30)
    [forked] = used.keys() - {session}
    rows = map(json.loads, next(machine.home.glob(f".claude/projects/*/{forked.stem}.jsonl")).read_text().splitlines())
    written = [row["message"]["usage"]["output_tokens"] for row in rows if row["type"] == "assistant"][-1]
    assert fork == (1, 10, written)  # which Claude Code may do before its answer's last count
    assert (used[session].at_least, used[forked].at_least) == (False, True)
    assert {(usage.source, usage.uncounted) for usage in used.values()} == {("transcript", 0)}


def test_two_runs_that_resume_one_session_at_once_each_count_their_own_model_calls(machine):
    agent = "Agent", {"description": "Helper", "prompt": "[script:sub] help", "run_in_background": False}
    scripts = {
        "first": ["Done."],
        "sub": [[bash("echo c")], "Done."],
        "long": [[bash("touch a; until [ -e b ]; do sleep .1; done")], [agent], "Done."],
        "short": [[bash("touch b; until [ -e over ]; do sleep .1; done")], "Done."],
    }
    machine.run("recorderd", "run", "--", *claude("first"), scripts=scripts)
    [session] = records(machine.data)
    long, short = (
        shlex.join(["recorderd", "run", "--", *claude(name, "--resume", session.stem)]) for name in ("long", "short")
    )

    both = f"({long}; touch over) & until [ -e a ]; do sleep .1; done; {short}; wait"
    machine.run("sh", "-c", both, scripts=scripts)

    used = [check_record(path, parallel=False).summary.usage for path in records(machine.data)]
    assert [[each["calls"] for each in usage.groups()] for usage in used] == [[1 + 5], [2]]
    assert all(usage.at_least for usage in used)


def test_run_says_why_a_wrapped_runtime_reported_nothing(machine):
    run, scripts = ("recorderd", "run", "--gateway", "--"), {"one": [[bash("echo hi")], "Done."]}
    assert "for a wrapper" in machine.run(*run, "timeout", "60", *claude("one"), scripts=scripts).stderr
    machine.run("recorderd", "install", "claude-code")
    assert "for a wrapper" not in machine.run(*run, "timeout", "60", *claude("one"), scripts=scripts).stderr


def test_show_outside_names_an_earlier_record_of_the_session_that_has_findings(machine):
    machine.run("recorderd", "admission", "init", "--boundary")
    machine.write("private.txt", "hush")
    scripts = {"reads": [[bash("cat ~/private.txt")], "Done."], "clean": ["Done."]}
    machine.run("recorderd", "run", "--", *claude("reads"), scripts=scripts)
    [first] = records(machine.data)
    machine.run("recorderd", "run", "--", *claude("clean", "--continue"), scripts=scripts)
    last, whole = (machine.run("recorderd", "show", name, "--outside").stdout for name in ("last", first.stem))
    assert f"{first.name}: INTACT, with" in last.partition("\nAnother record of this session has findings")[2]
    assert "private.txt" in whole and "Another record" not in whole
