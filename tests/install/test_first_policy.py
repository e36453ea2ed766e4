import json

import pytest

from tests.support.daemon import Daemon

POLICY = ".claude/hive-admission.json"


@pytest.fixture
def record(daemon):
    daemon.send("PreToolUse", tool="Read", paths=["a.py", "/etc/hosts", "/tmp/**"])
    daemon.send("PreToolUse", tool="Bash", hosts=["pkg.example"])
    return daemon.record()


def test_init_writes_a_sound_policy_where_hooks_look_and_never_overwrites_one(cli, home):
    cli("admission", "init")
    assert "is sound" in cli("admission", "check", POLICY)
    (home / "project" / POLICY).write_text("mine")
    assert "exists" in cli("admission", "init", status=2)
    assert (home / "project" / POLICY).read_text() == "mine"


def test_a_policy_from_a_record_admits_its_calls_and_no_wildcard_of_the_agents(cli, home, record):
    cli("admission", "init", "--from", record)
    policy = json.loads((home / "project" / POLICY).read_text())
    assert (policy["tools"], policy["hosts"]) == (["Bash", "Read"], ["pkg.example"])
    assert policy["paths"] == ["**", "/etc/hosts", "/tmp/??"]
    assert "0 of 2 calls" in cli("admission", "check", POLICY, record)


def test_check_lists_what_a_policy_would_flag(cli, home, record):
    (home / "p.json").write_bytes(b'\xef\xbb\xbf{"tools": ["Read"],\r\n"paths": ["**", "/tmp/**"]}')
    assert "/etc/hosts" in cli("admission", "check", home / "p.json", record, status=3)
    flagged = json.loads(cli("admission", "check", home / "p.json", record, "--json", status=3))["outside_admission"]
    assert flagged == [
        {"seq": 2, "tool": "Read", "outside": {"tool": False, "paths": ["/etc/hosts"], "hosts": []}},
        {"seq": 3, "tool": "Bash", "outside": {"tool": True, "paths": [], "hosts": ["pkg.example"]}},
    ]


def test_a_partial_call_stays_outside_a_policy_made_from_its_record(cli, home, daemon):
    daemon.send("PreToolUse", partial=True, hosts=["no host"])
    cli("admission", "init", "--from", daemon.record())
    assert "1 of 1 call" in cli("admission", "check", POLICY, daemon.record(), status=3)


def test_check_names_a_slip(cli, home):
    (home / "p.json").write_text('{"host": ["a"]}')
    assert 'did you mean "hosts"' in cli("admission", "check", home / "p.json", status=1)


def test_a_record_without_an_admission_is_said_to_name_only_tools(cli, processes, folder):
    plain = Daemon(processes, folder)
    plain.send("PreToolUse", paths=["/etc/hosts"])
    assert "only tools" in cli("admission", "init", "--from", plain.record(), "-o", "-")


def test_no_policy_is_made_from_a_record_that_fails(cli, home, record):
    (home / "forged.jsonl").write_text(record.read_text().replace("pkg.example", "bad.example"))
    assert "fails the check" in cli("admission", "init", "--from", home / "forged.jsonl", status=2)


def test_check_explains_an_exclusion_and_tries_it_on_a_record(cli, home, record):
    policy = {"tools": ["*"], "paths": ["**", "/**", "!*.py"], "hosts": ["!a.example"]}
    (home / "p.json").write_text(json.dumps(policy))
    said = cli("admission", "check", home / "p.json", record, status=3)
    assert "paths: **, /**; but never *.py" in said
    assert "only takes from what other patterns admit" in said
    assert "path a.py (excluded by the policy)" in said
