"""Secrets and their look-alikes, through the real journal."""

import json
import re
from pathlib import Path

import pytest

from recorderd import Journal, materialize, verify_chain
from tests.journal.support import calls, everything_in, payloads, user
from tests.support import RECORDERD, run
from tests.support.daemon import Daemon
from tests.support.machine import PROJECT, Machine
from tests.support.secrets import filled, is_left_in, read_cases, strings_of

CASES = read_cases(Path(__file__).parents[2] / "data/redaction/cases.jsonl")
HEADER = "-----BEGIN PRIVATE KEY-----"


def faults(case, journal):
    results = [result["content"] for result in payloads(journal, "tool_result")]
    held = "\n".join(strings_of(results))
    assert len(results) == len(case["texts"])
    left = [secret for secret in case["gone"] if is_left_in(secret, held + journal.read_text())]
    return left + [text for text in case["kept"] if text not in held]


def result_event(session, number, response):
    call = {"tool_name": "Bash", "tool_input": {}, "tool_use_id": f"c{number}", "tool_response": response}
    return {"session_id": session, "cwd": "/project", "hook_event_name": "PostToolUse", **call}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_the_api_journals_no_secret_and_all_else(folder, case):
    with Journal("h", trace_dir=folder) as journal:
        for number, text in enumerate(case["texts"]):
            journal.tool_result("Bash", text, id=str(number))
    assert faults(case, journal.path) == []


def test_of_secrets_in_real_looking_files_95_in_100_go_and_all_else_stays(folder):
    cases, found = read_cases(Path(__file__).parents[2] / "data/redaction/held-out.jsonl"), []
    for case in cases:
        with Journal("h", trace_dir=folder) as journal:
            journal.tool_result("Read", *case["texts"], id="c")
        found += [(fault in case["gone"], fault) for fault in faults(case, journal.path)]
    count = sum(len(case["gone"]) for case in cases)
    assert [fault for is_secret, fault in found if not is_secret] == []
    assert count >= 200 and len(found) <= 0.05 * count, found


def test_the_hook_journals_no_secret_and_all_else(processes, folder):
    daemon, traces = Daemon(processes, folder), folder / "traces"
    for number in range(max(len(case["texts"]) for case in CASES)):  # a run's next result goes to another process
        results = [(f"s{index}", case["texts"][number:]) for index, case in enumerate(CASES)]
        lines = [json.dumps(result_event(session, number, texts[0])) + "\n" for session, texts in results if texts]
        daemon.hook("".join(lines).encode(), "--stream", env={"HIVE_JOURNAL": traces})
    assert [fault for index, case in enumerate(CASES) for fault in faults(case, traces / f"s{index}.jsonl")] == []


def test_a_key_that_the_real_claude_code_edits_stays_out(folder):
    *lines, new = [filled("<B64>", seed) for seed in range(21)]
    key, path = "\n".join([HEADER, *lines, HEADER.replace("BEGIN", "END"), ""]), f"{PROJECT}/server.key"
    script = [
        [("Read", {"file_path": path})],
        [("Edit", {"file_path": path, "old_string": lines[10], "new_string": new})],
        [("Edit", {"file_path": path, "old_string": f"{HEADER}\n{lines[0]}", "new_string": f"# mine\n{HEADER}"})],
        "Done",
    ]
    claude = ["claude", "-p", "[script:main] Go", "--allowedTools", "Read,Edit"]
    with Machine(folder) as machine:
        machine.run("sh", "-c", 'printf %s "$1" > server.key', "sh", key)
        machine.run("recorderd", "run", "--journal", "--", *claude, scripts={"main": script})
        assert new in machine.run("cat", path).stdout
    (journal,) = (machine.data / "journal").glob("*.jsonl")
    patches = [result["content"].get("structuredPatch") for result in payloads(journal, "tool_result")]
    assert {"-[REDACTED]", "+[REDACTED]", " [REDACTED]"} == set(patches[1][0]["lines"])
    stored = everything_in(machine.data).decode(errors="replace")
    assert [line for line in [*lines, new] if is_left_in(line, stored)] == []


def test_the_model_is_shown_all_of_code_that_mentions_a_pem_header(folder):
    code = f'HEAD = "{HEADER}"\n' + "".join(f"def check_{n}(text):\n    return HEAD in text\n" for n in range(1000))
    with Journal("h", trace_dir=folder) as journal:
        shown = journal.for_model("Read", code, id="c")
    assert shown.startswith(code[:2000]) and shown.endswith(code[-1000:])
    (handle,) = set(re.findall("tr_[0-9a-f]{16}", shown))
    assert next(folder.rglob(f"{handle}.txt")).read_text() == code


def test_a_common_word_as_a_password_leaves_later_requests_faithful(folder):
    with Journal("h", trace_dir=folder) as journal:
        journal.tool_result("env", "DATABASE_URL=postgres://postgres:postgres@localhost/app", id="c")
        journal.model_call(messages=[user("apt install postgresql")])
    assert payloads(journal.path, "tool_result")[0]["content"].endswith("//postgres:[REDACTED]@localhost/app")
    assert materialize(journal.path, calls(journal.path)[0]).context_faithful and verify_chain(journal.path).ok


def test_values_that_held_no_secret_can_be_revealed(processes, folder):
    daemon, traces = Daemon(processes, folder), folder / "traces"
    responses = [
        "POSTGRES_PASSWORD=postgres",
        "apt install postgresql",
        f'assert HEAD == "{HEADER}"\nconnect(token=token)',
    ]
    for number, response in enumerate(responses):
        daemon.hook(result_event("s", number, response), env={"HIVE_JOURNAL": traces})
    flags = daemon.record(), "--journal", traces, "--fingerprint-key", daemon.hook_dir / "fingerprint.key"
    seqs = [line["seq"] for line in daemon.lines() if line["event"] == "PostToolUse"]
    revealed = [run(RECORDERD, "reveal", *flags, f"--seq={seq}", "--field=response").returncode == 0 for seq in seqs]
    assert revealed == [False, True, True]


def test_large_results_of_a_hook_are_journaled_as_they_came_less_their_secrets(processes, folder):
    daemon, traces, text = Daemon(processes, folder), folder / "traces", 'a "line" é\n' * 10_000
    responses = [text, {"stdout": text + filled("TOKEN=<24>")}, "small"]
    lines = [json.dumps(result_event("s", number, response)) + "\n" for number, response in enumerate(responses)]
    daemon.hook("".join(lines).encode(), "--stream", env={"HIVE_JOURNAL": traces})
    results = [result["content"] for result in payloads(traces / "s.jsonl", "tool_result")]
    assert results == [text, {"stdout": text + "TOKEN=[REDACTED]"}, "small"]
