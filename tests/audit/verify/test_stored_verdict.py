"""A verdict can be stored and read back."""

import json

import pytest

from recorderd.audit import Demands, Verdict, check_record
from recorderd.audit.verify.verifier import unreadable
from recorderd.cli.audit_output import print_verdict
from recorderd_format import names
from tests.audit.support import tamper
from tests.support.forger import POLICY, SECOND_WITNESS, WITNESS, Forger


def assert_survives(verdict, capsys):
    loaded = Verdict.load(verdict.dump())
    assert loaded == verdict
    assert json.dumps(loaded.as_json()) == json.dumps(verdict.as_json())
    print_verdict(verdict)
    printed = capsys.readouterr().out
    print_verdict(loaded)
    assert capsys.readouterr().out == printed
    return loaded


def test_a_passing_verdict_keeps_its_calls_labels_and_marks(folder, capsys):
    forger = Forger(policy={**POLICY, "labels": {"tier": 2.5}}).work().call("Curl", hosts=["evil.test"])
    verdict = check_record(forger.close(labels={names.CLOSED_BY: "run", names.LOST: 2}).save(folder))
    loaded = assert_survives(verdict, capsys)
    assert (loaded.exit_code, loaded.summary.lost, loaded.summary.marks(names.CLOSED_BY).count) == (3, 2, 1)


def test_a_failing_verdict_keeps_its_failure_and_its_line(folder, capsys):
    tamper(record := Forger().work().save(folder))
    loaded = assert_survives(check_record(record), capsys)
    assert loaded.first_failure.gate == "ENTRY_HASH" and "Reed" in loaded.failed_line


@pytest.mark.parametrize(("counts", "ok"), [(None, True), ([1, 5], False)])
def test_a_vouched_verdict_keeps_its_evidence(counts, ok, folder, authority, capsys):
    record = Forger().work().witnessed(counts=counts).witnessed(SECOND_WITNESS).stamped(authority).save(folder)
    demands = Demands(witness_keys=[WITNESS.public_key], full_coverage=True, ca_file=authority.root_pem)
    loaded = assert_survives(check_record(record, demands), capsys)
    assert (loaded.ok, loaded.witnesses.uncounted.total(), loaded.timestamps.counted.total()) == (ok, 13, 2)


def test_a_file_name_that_is_not_utf_8_is_kept(capsys):
    assert_survives(unreadable("\udcff.jsonl", PermissionError("denied")), capsys)


@pytest.mark.parametrize("text", ["", "{}", '{"file": 1}'])
def test_what_is_no_verdict_is_refused(text):
    with pytest.raises(ValueError):
        Verdict.load(text)
