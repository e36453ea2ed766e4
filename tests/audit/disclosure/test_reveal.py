import json

import pytest

from recorderd.audit import read_lines
from recorderd.datadir.layout import DataFolder
from recorderd_format import names
from recorderd_format.fingerprint import key_that_proves
from tests.support.daemon import Daemon
from tests.support.forger import FINGERPRINT_KEY, POLICY, Forger


def written(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


@pytest.fixture
def reveal(folder, cli):
    key = written(folder / "fingerprint.key", FINGERPRINT_KEY.hex())

    def run(record, *flags, value='{"command": "npm test"}', seq=8, field="input"):
        value = written(folder / "value", value)
        return cli("reveal", record, "--seq", seq, "--field", field, "--value", value, "--fingerprint-key", key, *flags)

    return run


@pytest.mark.parametrize("single", [False, True])
def test_the_value_matches_in_either_form_and_another_does_not(single, folder, reveal):
    record = Forger(single=single).work().save(folder)
    assert reveal(record).exit_code == 0
    for other in ({"value": '{"command": "npm  test"}'}, {"seq": 6}, {"seq": 99}, {"field": "response"}):
        assert reveal(record, **other).exit_code == 1


def test_a_record_that_fails_proves_no_value(folder, reveal):
    forger = Forger().work()
    del forger.raws[10]
    done = reveal(forger.save(folder), "-o", folder / "d.json")
    assert done.exit_code == 1 and "CHAIN_ORDER" in done.output and not (folder / "d.json").exists()


@pytest.mark.parametrize("saved", ["Fix the bug.", "Fix the bug.\n", "\ufeffFix the bug.\r\n"])
def test_plain_text_matches_as_an_editor_saved_it(saved, folder, reveal):
    record = Forger().work().save(folder)
    assert (
        json.loads(reveal(record, "--text", "--json", value=saved, seq=3, field="prompt").stdout)["value"]
        == "Fix the bug."
    )
    assert "--text" in reveal(record, value=saved, seq=3, field="prompt").stderr


def test_a_disclosure_is_checked_with_no_other_key_and_confirms_no_other_value(folder, reveal, cli):
    record, disclosure = Forger().work().save(folder), folder / "d.json"
    assert reveal(record, "-o", disclosure).exit_code == 0
    assert cli("reveal", record, "--check", disclosure).exit_code == 0
    assert FINGERPRINT_KEY.hex() not in disclosure.read_text()
    key = bytes.fromhex(json.loads(disclosure.read_text())["key"])
    values = ["Fix the bug.", "done", {"line": 4}, {"line": 6}, {"command": "npm test"}]
    prints = {fp for line in read_lines(record) for fp in line.get("fp", {}).values()}
    for held, confirmed in ((FINGERPRINT_KEY, values), (key, values[-1:])):
        assert [value for value in values if any(key_that_proves(fp, held, value) for fp in prints)] == confirmed


@pytest.mark.parametrize(
    "change", [{"value": "ls"}, {"seq": 6}, {"field": "response"}, {"hash": "0"}, {"key": "0" * 64}]
)
def test_an_altered_disclosure_proves_nothing_anywhere(change, folder, reveal, cli):
    record, disclosure = Forger().work().save(folder), folder / "d.json"
    reveal(record, "-o", disclosure)
    assert 'input (proven): {"command":"npm test"}' in cli("show", record, "--disclosure", disclosure).stdout
    disclosure.write_text(json.dumps(json.loads(disclosure.read_text()) | change))
    assert cli("reveal", record, "--check", disclosure).exit_code == 1
    done = cli("show", record, "--disclosure", disclosure)
    assert done.exit_code == 1 and "(proven)" not in done.stdout
    assert cli("report", record, "--disclosure", disclosure, "-o", folder / "page.html").exit_code == 1


def test_the_one_key_of_a_record_is_not_disclosed_unasked(folder, reveal, cli):
    record, disclosure = Forger(single=True).work().save(folder), folder / "d.json"
    assert reveal(record, "-o", disclosure).exit_code == 2 and not disclosure.exists()
    assert reveal(record, "-o", disclosure, "--disclose-shared-key").exit_code == 0
    assert cli("reveal", record, "--check", disclosure).exit_code == 0


@pytest.mark.parametrize("sandbox", [None, "ab12"])
def test_the_key_is_the_data_folders_or_the_sandboxs(sandbox, folder, cli):
    data = DataFolder(folder / "data")
    Forger(labels=sandbox and {names.SANDBOX_ID: sandbox}).work().save(data.records)
    command = "reveal", "s1", "--dir", data.root, "--seq", 3, "--text", "--value", written(folder / "v", "Fix the bug.")
    assert "--fingerprint-key" in cli(*command).stderr
    written(data.sandbox_key(sandbox) if sandbox else data.fingerprint_key, FINGERPRINT_KEY.hex())
    assert cli(*command).exit_code == 0


def test_a_journal_supplies_values_and_a_redacted_one_is_no_mismatch(folder, processes, cli):
    daemon, journal = Daemon(processes, folder, policy=POLICY), folder / "journal"
    secret = "ghp_" + "a1B2" * 9
    for payload in (
        {"hook_event_name": "UserPromptSubmit", "prompt": "Fix the bug."},
        {"hook_event_name": "PreToolUse", "tool_input": {"command": "npm test"}, "tool_use_id": "c1"},
        {
            "hook_event_name": "PostToolUse",
            "tool_input": {"command": "npm test"},
            "tool_use_id": "c1",
            "tool_response": secret,
        },
    ):
        daemon.hook(
            {"session_id": "s", "cwd": "/project", "tool_name": "Bash", **payload}, env={"HIVE_JOURNAL": journal}
        )
    flags = daemon.record(), "--journal", journal, "--fingerprint-key", daemon.hook_dir / "fingerprint.key"

    done = cli("show", *flags, "--json")
    values = [(v["seq"], v["field"], v["proof"]) for step in json.loads(done.stdout)["steps"] for v in step["values"]]
    assert (done.exit_code, values) == (
        0,
        [(2, "prompt", "proven"), (3, "input", "proven"), (4, "response", "not checkable")],
    )
    assert cli("reveal", *flags, "--seq", 3, "-o", folder / "d.json").exit_code == 0
    assert "npm test" in cli("reveal", daemon.record(), "--check", folder / "d.json").stdout
    assert cli("reveal", *flags, "--seq", 4, "--field", "response").stdout.startswith("NOT CHECKABLE")

    usual = *flags[3:], "--dir", folder
    for bare in ((daemon.record(), "--journal"), ("--journal", daemon.record())):
        assert "Prompt (proven): Fix the bug." in cli("show", *usual, *bare).stdout
        assert cli("reveal", *usual, "--seq", 3, *bare).stdout.startswith("MATCH")
    assert "no journal at" in cli("show", daemon.record(), "--journal", "--dir", folder / "other").stderr
    assert "Missing argument" in cli("show", "--journal").stderr

    [file] = journal.rglob("*.jsonl")
    file.write_text(file.read_text().replace("npm test", "npm audit"))
    done = cli("show", *flags)
    assert done.exit_code == 1 and "ms, mismatch)" in done.stdout and "npm audit" not in done.stdout
    assert cli("reveal", *flags, "--seq", 3).stdout.startswith("NO MATCH")
