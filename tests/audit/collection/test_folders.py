"""Finding, listing and checking the records of a folder."""

import json
import os

import pytest

from tests.audit.support import tamper
from tests.support import RECORDERD, run
from tests.support.forger import RECORDER, Forger


def test_ls_says_of_each_session_whether_it_is_closed_witnessed_and_intact(records, cli):
    done = cli("ls", records)
    assert done.exit_code == 0
    assert [" ".join(line.split()[3:]) for line in done.stdout.splitlines()[1:]] == [
        f"mon-1 - 0s 3 0 unknown finished yes intact {RECORDER.key_id} team=billing tier=2",
        f"tue-1 - 0s 2 1 unknown - no 1 outside, not closed {RECORDER.key_id} sandbox=box",
        f"tue-2 - 0s 1 - unknown finished partly intact {RECORDER.key_id}",
    ]


@pytest.mark.parametrize(
    ("flags", "sessions"),
    [
        ("--since 2027-01-05 --until 2027-01-05", "tue-1 tue-2"),
        ("--until 2027-01-05T12:30:00+01:00", "mon-1"),
        ("--label team=billing --label tier=2", "mon-1"),
        ("--label team=other", ""),
        ("--label sandbox", "tue-1"),
        ("--tool read", "mon-1 tue-2"),
        ("--host *.TEST", "tue-1"),
        ("--path b.py", "tue-1"),
        ("--path src/", "tue-1"),
        ("--path src/*.py", ""),
        ("--outside", "tue-1"),
        ("--outside --tool Edit", ""),
    ],
)
def test_ls_filters(flags, sessions, records, cli):
    listed = cli("ls", records, "--json", *flags.split()).stdout.splitlines()
    assert [json.loads(line)["session"] for line in listed] == sessions.split()


def test_a_filter_cannot_hide_a_record_that_fails(records, cli):
    tamper(records / "mon-1.jsonl")
    done = cli("ls", records, "--outside")
    assert done.exit_code == 1 and "mon-1" in done.stderr


def test_a_folders_summary_counts_gaps_contradictions_and_missing_records_apart(records, cli):
    assert cli("verify", records).exit_code == 3
    tamper(records / "tue-2.jsonl")
    (records / "mon-1.jsonl").unlink()
    (records / ".draft-1.jsonl").write_text("half")
    os.mkfifo(records / "pipe.jsonl")
    done = cli("verify", records, "--require-end", "--json")
    totals = json.loads(done.stdout.splitlines()[-1])["totals"]
    assert [done.exit_code, *(totals[name] for name in ("records", "gaps", "contradictions", "missing"))] == [
        1,
        2,
        1,
        1,
        1,
    ]


def test_two_copies_of_a_session_must_agree(folder, cli):
    forger = Forger().call()
    forger.save(folder, "earlier")
    forger.close().save(folder, "later")
    assert cli("verify", folder).exit_code == 0
    forger.rebuilt(lambda lines: lines.pop(3)).save(folder, "rebuilt")
    done = cli("verify", folder)
    assert done.exit_code == 1 and "in two ways" in done.output


def test_a_shell_pattern_may_name_the_companions_too(records, cli):
    assert len(cli("verify", *sorted(records.iterdir()), "--json").stdout.splitlines()) == 3


def test_a_large_folder_is_checked_in_order(folder):
    for number in range(200):
        Forger(f"s{number:03}").work().save(folder)
    tamper(folder / "s150.jsonl")
    done = run(RECORDERD, "verify", folder, "--json")
    *verdicts, _ = map(json.loads, done.stdout.splitlines())
    assert [verdict["ok"] for verdict in verdicts] == [number != 150 for number in range(200)]


def test_a_session_is_named_by_the_start_of_its_id(records, cli):
    Forger("Odd/Id").save(records, "_odd-id_1")
    (records.parent / "keys").mkdir()
    for name, session in (("mo", "mon-1"), ("tue-1", "tue-1"), ("Odd/", "Odd/Id")):
        assert json.loads(cli("show", name, "--dir", records.parent, "--json").stdout)["summary"]["session"] == session
    done = cli("show", "tue", "--dir", records)
    assert done.exit_code == 2 and "tue-1, tue-2" in done.stderr


def test_every_command_exits_1_on_a_tampered_record(records, folder, cli):
    tamper(record := records / "mon-1.jsonl")
    for command in (["ls", records], ["show", record], ["export", record, "--format", "csv"]):
        assert cli(*command).exit_code == 1
    for command in ("report", "export"):
        done = cli(command, record, "-o", folder / command, "--json")
        assert (done.exit_code, json.loads(done.stdout)["ok"]) == (1, False)
    assert "FAILED" in (folder / "export/README.txt").read_text()
