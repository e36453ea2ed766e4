"""No value of a flag is dropped, and no filter claims to have searched what it could not."""

import json

import pytest

from recorderd.audit import Demands, check_record
from recorderd_format import names
from tests.support import recorderd
from tests.support.forger import POLICY, RECORDER, Forger

POLICIES = [POLICY, {**POLICY, "hosts": []}, {**POLICY, "tools": ["*"]}]


def test_a_record_may_match_any_of_the_admissions_given(folder):
    flags = []
    for number, policy in enumerate(POLICIES):
        record = Forger(f"s{number}", policy=policy).work().save(folder / "records")
        (folder / f"{number}.json").write_text(json.dumps(policy))
        flags += ["--admission", folder / f"{number}.json"]
    assert recorderd("verify", record.parent, *flags).returncode == 0
    done = recorderd("verify", record.parent, *flags[:4])
    assert done.returncode == 1 and "2 intact" in done.stdout and "any of the 2 given" in done.stdout
    asked = POLICIES[2], POLICIES, POLICIES[0], POLICIES[:2], []
    assert [check_record(record, Demands(admission=one)).ok for one in asked] == [True, True, False, False, False]


def test_successions_are_followed_through_several_files_in_any_order(folder):
    second = Forger().behind_rotation("second")
    third = second.behind_rotation("third")
    flags = []
    for forger in (third, second):
        (file := folder / f"{forger.session}.json").write_text(json.dumps({"successions": [forger.succession]}))
        flags += ["--follow-successions", file]
    command = "verify", third.work().save(folder / "records"), "--key", RECORDER.public_key
    assert [recorderd(*command, *given).returncode for given in (flags, flags[:2])] == [0, 1]


@pytest.mark.parametrize(
    "command",
    [
        "verify . --ca-file a --strict --ca-file=b",
        "report . -o a --output b",
        "ls --since 2026-01-01 --since 2027-01-01",
        "run --admission a --admission b -- true",
        "witness sessions --key a --key b",
    ],
)
def test_two_values_for_a_flag_that_takes_one_are_refused(command, folder):
    done = recorderd(*command.split(), cwd=folder)
    assert done.returncode == 2 and "takes one value" in done.stderr


def test_one_value_twice_and_the_flags_of_a_command_to_run_are_left_alone(records, folder):
    assert recorderd("ls", records, "--since", "2027-01-01", "--since", "2027-01-01").returncode == 0
    done = recorderd("run", "--dir", folder / "data", "echo", "--dir", "a", "--dir", "b")
    assert (done.returncode, done.stdout) == (0, "--dir a --dir b\n")


def test_ls_says_how_many_sessions_it_could_not_search(records, cli):
    done = recorderd("ls", records, "--host", "other.test")
    assert "that could be searched fits" in done.stdout and "1 session could not be searched for hosts" in done.stderr
    for flags in ("--host evil.test --json", "--path a.py", "--outside"):
        assert "1 session could not be searched" in cli("ls", records, *flags.split()).stderr
    for flags in ("--tool Nothing", "--host other.test --label team", "--host other.test --until 2027-01-04", ""):
        assert "searched" not in cli("ls", records, *flags.split()).output
    Forger("lossy").add(names.LOST_EVENTS, labels={names.LOST: 3}).save(records)
    assert "1 session could not be searched in full" in cli("ls", records, "--tool", "Nothing").stderr
