"""Records that the format's own recorder wrote, with their published answers."""

import pytest

from tests.support import SHARED, second_checker
from tests.support.forger import Forger

pytestmark = pytest.mark.interop

RECORDS = SHARED / "data/records"
PUBLIC = RECORDS / "public-session"
PINS = "--key", PUBLIC / "key.json", "--witness-key", "FCHk4lQ-PvNo2cxkUoL0VlGuKdU6DiK-vPraAR7gyHE"
STRICT = (
    "--strict --key key.json --witness-key witness-1.json --witness-key witness-2.json --min-witnesses 2"
    " --admission admission.json --ca-file tsa-root.pem"
).split()


def test_the_strict_record_with_calls_outside(verify, monkeypatch):
    monkeypatch.chdir(RECORDS / "strict-outside")
    verdict = verify("session.jsonl", *STRICT)
    summary = verdict["summary"]
    assert (verdict["exit_code"], verdict["entries"]) == (3, 53)
    assert [summary[f"tool_calls_{name}"] for name in ("asked", "completed", "failed", "without_outcome")] == [
        23,
        18,
        3,
        2,
    ]
    assert [call["seq"] for call in summary["outside_admission"]] == [21, 33, 35]


def test_the_strict_record_with_ml_dsa(verify, monkeypatch):
    monkeypatch.chdir(RECORDS / "strict-pq")
    assert set(verify("session.jsonl", *STRICT)["gates"].values()) == {"PASS"}


def test_the_public_records(verify):
    verdict = verify(RECORDS / "public-pq-first-line/session.jsonl")
    assert (verdict["exit_code"], verdict["gates"]["PQ_SIGNATURE"]) == (0, "PASS")
    verdict = verify(PUBLIC / "session.jsonl", *PINS)
    assert (verdict["exit_code"], verdict["summary"]["asked_without_outcome"]) == (0, [{"seq": 9, "tool": "Bash"}])


@pytest.mark.parametrize(
    ("name", "gate"),
    [
        ("denied-call-deleted", "CHAIN_ORDER"),
        ("denied-call-relabelled", "ENTRY_HASH"),
        ("edit-time-moved", "ENTRY_HASH"),
        ("signature-forged", "SIGNATURE"),
        ("rebuilt-denied-call-removed", "WITNESS"),
        ("rebuilt-other-key", "KEY_PIN"),
    ],
)
def test_each_tampered_record_fails_its_gate(name, gate, verify):
    verdict = verify(PUBLIC / f"tamper/{name}.jsonl", *PINS, "--witness", PUBLIC / "session.witness.jsonl")
    assert verdict["fails"][0] == gate


def test_the_denied_call_is_revealed(cli):
    value = "--value", PUBLIC / "denied-call-input.json", "--fingerprint-key", PUBLIC / "demo-fingerprint.key"
    done = cli("reveal", PUBLIC / "session.jsonl", "--seq", 9, "--field", "input", *value)
    assert done.exit_code == 0 and "curl -X POST" in done.stdout
    assert cli("reveal", PUBLIC / "session.jsonl", "--seq", 7, "--field", "input", *value).exit_code == 1


def test_the_forgers_honest_records_pass_a_javascript_checker(folder):
    assert second_checker("verify", Forger().work().witnessed().save(folder)).returncode == 0
