"""A session and its boundary record, honest and forged."""

import json
import shutil

import pytest

from recorderd.audit import Verdict, check_record
from recorderd.audit.verify import linked
from recorderd_format import names
from tests.audit.support import SECRET
from tests.support.forger import OBSERVED_POLICY, POLICY, RECORDER, BoundaryForger, Forger, key_of

GAP, CONTRADICTION = ("BOUNDARY", "gap", None), ("BOUNDARY", "contradiction", None)


def observed_run(*read, name="b1", session="s1", closer=None, **options):
    boundary = BoundaryForger(name, **options)
    agent = boundary.begin(session).ask("Bash")
    boundary.saw("read", "a.py", "/usr/lib/libc.so", *read, at=agent)
    agent.answer().close(labels=closer and {names.CLOSED_BY: closer})
    return agent, boundary.end(agent)


def saved(folder, *forgers):
    first, *_ = [forger.save(folder) for forger in forgers]
    return first


def without_the_secret(lines):
    lines[:] = [line for line in lines if SECRET not in json.dumps(line)]


@pytest.fixture
def given(folder):
    def write(policy=OBSERVED_POLICY):
        (folder / "policy.json").write_text(json.dumps(policy))
        return "--admission", folder / "policy.json"

    return write


def test_an_honest_run_passes_the_strict_check_under_the_auditors_policy(folder, verify, strict, authority, given):
    both = [forger.witnessed().stamped(authority) for forger in observed_run()]
    saved(folder / "r", *both)
    for forger in both:
        verdict = verify(folder / "r" / f"{forger.session}.jsonl", *strict, *given())
        assert (verdict["exit_code"], verdict["gates"]["BOUNDARY"]) == (0, "PASS")
        assert (verdict["boundary"]["observations"], verdict["boundary"]["sessions"]) == (1, ["s1"])


def test_a_session_exits_3_for_what_its_boundary_record_holds(folder, cli):
    agent = (boundary := BoundaryForger()).begin().ask("Bash")
    boundary.saw("read", SECRET, at=agent).saw("connect", host="evil.test", address="192.0.2.1", port=443)
    boundary.saw("exec", "/usr/bin/ssh-agent", unseen="unreadable")
    done = cli("verify", saved(folder, agent.answer().close(), boundary.end(agent)))
    assert done.exit_code == 3
    for words in (
        "INTACT, with 2 observations outside the admission",
        f"read {SECRET}",
        "connected to evil.test:443 at 192.0.2.1",
        "Sensor seccomp: files, programs, connections",
        "Unrecorded reads: /usr/**",
        "Unrecorded reads and writes: /tmp/**",
        "accepted by the policy: /usr/bin/ssh-agent",
    ):
        assert words in done.stdout
    assert "only a call's input is read" not in done.stdout


def test_a_verdict_with_a_boundary_record_can_be_stored(folder):
    verdict = check_record(saved(folder, *observed_run(SECRET)))
    assert Verdict.load(verdict.dump()).as_json() == verdict.as_json()


def test_a_policy_without_the_section_has_no_such_gate(folder, verify):
    verdict = verify(Forger().work().save(folder))
    assert (verdict["exit_code"], verdict["boundary"], "BOUNDARY" in verdict["gates"]) == (0, None, False)


@pytest.mark.parametrize("kept", [0, 1])
def test_either_record_misses_the_other(folder, verify, cli, kept):
    verdict = verify(observed_run(SECRET)[kept].save(folder))
    assert verdict["fails"] == GAP and "missing" in verdict["first_failure"]["why"]
    assert cli("verify", folder).exit_code == 1


def test_a_session_misses_another_session_of_its_run(folder, verify):
    boundary = BoundaryForger()
    first, _ = boundary.begin("s1").close(), boundary.begin("s1~2")
    assert verify(saved(folder, first, boundary.end(first)))["first_failure"]["why"].endswith("missing: s1~2")


def test_a_boundary_record_that_was_cut_short_fails_once_its_run_has_ended(folder, verify):
    agent, boundary = observed_run(SECRET, closer="run")
    del boundary.raws[-3:]
    assert verify(saved(folder, agent, boundary))["fails"] == GAP


def test_an_open_boundary_record_is_said_to_be_so_and_fails_when_the_end_is_required(folder, verify, cli):
    agent, boundary = observed_run(SECRET)
    del boundary.raws[-3:]
    record = saved(folder, agent, boundary)
    assert "INTACT SO FAR" in cli("verify", record).stdout
    assert verify(record, "--require-end")["fails"] == GAP


def test_a_boundary_record_that_was_cut_at_a_restart_does_not_count_as_closed(folder, verify):
    agent = (boundary := BoundaryForger()).begin().call().close()
    assert verify(saved(folder, agent, boundary.end(agent, by="shutdown")), "--require-end")["fails"] == GAP


def test_a_boundary_record_that_was_closed_before_the_last_call_fails(folder, verify):
    agent = (boundary := BoundaryForger()).begin().call().call().close()
    assert verify(saved(folder, agent, boundary.end()))["fails"] == GAP


def test_a_boundary_record_that_was_rebuilt_contradicts_its_witness(folder, verify, strict, authority):
    agent, boundary = (forger.witnessed().stamped(authority) for forger in observed_run(SECRET))
    rebuilt = boundary.rebuilt(without_the_secret)
    assert verify(saved(folder, agent, rebuilt), *strict)["fails"] == GAP
    rebuilt.statements = boundary.statements
    assert verify(saved(folder, agent, rebuilt))["fails"] == CONTRADICTION


def test_an_edited_or_foreign_boundary_record_fails_its_session(folder, verify):
    agent, boundary = observed_run(SECRET)
    boundary.raws = [raw.replace(b"id_ed25519", b"known_host") for raw in boundary.raws]
    assert "fails ENTRY_HASH" in verify(saved(folder, agent, boundary))["first_failure"]["why"]
    foreign = observed_run(key=key_of("stranger"))[1]
    assert verify(saved(folder, agent, foreign), "--key", RECORDER.public_key)["fails"] == CONTRADICTION


def test_another_runs_boundary_record_does_not_stand_in(folder, verify):
    record = saved(folder, *observed_run(SECRET))
    other_agent, other = observed_run(name="b2", session="s2")
    other_agent.save(folder)
    shutil.copy(other.save(folder), folder / "boundary~of-b1.jsonl")
    assert verify(record)["fails"] == CONTRADICTION
    other.rebuilt(lambda lines: [line.update(session="boundary~of-b1") for line in lines]).save(
        folder, "boundary~of-b1"
    )
    assert verify(record)["fails"] == CONTRADICTION


def test_another_runs_session_does_not_stand_in(folder, verify):
    boundary = observed_run()[1].save(folder)
    saved(folder, *observed_run(name="b2"))
    assert verify(boundary)["fails"] == CONTRADICTION


def test_a_boundary_record_also_admits_what_the_policy_leaves_to_the_runtime(folder):
    section = {**OBSERVED_POLICY["boundary"], "runtime_read": ["/a/.npmrc"], "runtime_hosts": ["A.test"]}
    policy = {**OBSERVED_POLICY, "paths": ["**", "/z/**"], "hosts": ["z.test"], "boundary": section}
    checked = check_record(saved(folder, *observed_run(policy=policy)), parallel=False)
    assert checked.ok, checked.first_failure


def test_a_boundary_record_under_a_wider_policy_fails(folder, verify):
    wider = observed_run(SECRET, policy={**OBSERVED_POLICY, "boundary": {"read": ["/**"]}})[1]
    verdict = verify(saved(folder, observed_run()[0], wider))
    assert verdict["fails"] == CONTRADICTION and "another policy" in verdict["first_failure"]["why"]


def test_wider_unrecorded_lists_under_the_right_hashes_fail_against_the_auditors_policy(folder, verify, given):
    agent, boundary = observed_run()
    widened = boundary.rebuilt(lambda lines: lines[1]["labels"].update({names.BOUNDARY_SECTION: '{"read":["/**"]}'}))
    record = saved(folder / "r", agent, widened)
    assert verify(record)["boundary"]["section"]["read"] == ["/**"]
    assert verify(record, *given())["fails"] == CONTRADICTION


def test_an_unobserved_session_says_so_and_fails_the_strict_check(folder, cli, verify, strict, authority):
    agent = Forger(policy=OBSERVED_POLICY, labels={names.UNOBSERVED: True}).work()
    record = agent.witnessed().stamped(authority).save(folder)
    done = cli("verify", record)
    assert done.exit_code == 0 and "INTACT but NOT OBSERVED" in done.stdout
    assert "1 session not observed" in cli("verify", folder).stdout
    assert verify(record, *strict)["fails"] == GAP


def test_the_auditors_policy_demands_observation_whatever_the_session_says(folder, verify, given):
    record = Forger(policy=OBSERVED_POLICY).work().save(folder / "r")
    assert verify(record, *given())["fails"] == GAP
    assert verify(Forger().work().save(folder / "r"), *given(POLICY))["exit_code"] == 0


def test_a_kind_that_nobody_covered_is_never_quiet(folder, verify, cli, given):
    agent = (boundary := BoundaryForger(kinds=["connections"])).begin().close()
    record = saved(folder / "r", agent, boundary.saw("read", unseen="uncovered").end(agent))
    assert verify(record)["exit_code"] == 3 and verify(record, *given())["fails"] == GAP
    assert verify(saved(folder / "r", *observed_run(kinds=["connections"])))["fails"] == GAP  # the mark was dropped

    narrow = {**POLICY, "boundary": {"kinds": ["connections"]}}
    agent = (boundary := BoundaryForger(kinds=["connections"], policy=narrow)).begin().close()
    verdict = verify(saved(folder / "r", agent, boundary.end(agent)), *given(narrow))
    assert verdict["exit_code"] == 0 and any("Which files and programs" in line for line in verdict["not_checked"])
    assert "Which files were used in 1 session" in cli("verify", folder / "r").stdout


def test_a_sensor_that_never_saw_its_program_start_covered_nothing(folder, verify, cli, given):
    agent = (boundary := BoundaryForger()).begin().close()
    boundary.saw("exec", unseen="launcher")
    boundary.add(names.SENSOR_STARTED, labels={names.SENSOR: "squid", names.KINDS: "connections"})
    record = saved(folder / "r", agent, boundary.saw("connect", host="a.example.org").end(agent))
    assert "NOT OBSERVED IN FULL, with 1 observation outside" in cli("verify", record).stdout
    assert "files and programs to be observed" in verify(record, *given())["first_failure"]["why"]


def test_a_boundary_records_successor_is_read_and_missed(folder, verify):
    agent = (first := BoundaryForger()).begin().call().close()
    second = first.successor().saw("read", SECRET).end(agent)
    assert verify(saved(folder, agent, first))["fails"] == GAP
    assert verify(saved(folder, agent, second))["boundary"]["outside_admission"][0]["path"] == SECRET
    assert [verify(one.save(folder))["exit_code"] for one in (agent, first, second)] == [3, 3, 3]
    first.rebuilt(lambda lines: lines[2]["labels"].update({names.SENSOR: "other"})).save(folder)
    assert verify(folder / "s1.jsonl")["fails"] == CONTRADICTION
    (folder / "boundary~of-b1.jsonl").unlink()
    assert verify(folder / "boundary~of-b1~2.jsonl")["fails"] == GAP


def test_a_folder_counts_each_observation_once_and_checks_a_long_boundary_record_once(folder, cli, monkeypatch):
    boundary = BoundaryForger()
    agents = [boundary.begin(f"s{number}").call().close() for number in range(3)]
    boundary.saw("read", SECRET, *(f"src/{number:060}" for number in range(5000)))
    saved(folder, boundary.end(*agents), *agents)
    checked, verify_record = [], linked.verify_record
    monkeypatch.setattr(linked, "verify_record", lambda *a, **k: checked.append(a[0]) or verify_record(*a, **k))
    done = cli("verify", folder, "--json")
    totals = json.loads(done.stdout.splitlines()[-1])["totals"]
    assert done.exit_code == 3 and len(checked) == 4
    counts = [totals[name] for name in ("records", "calls", "calls_outside", "observations", "observations_outside")]
    assert counts == [4, 3, 0, 5001, 1]


def test_a_session_called_boundary_is_no_boundary_record(folder, verify):
    verdict = verify(Forger("boundary~2").call(paths=["/etc/passwd"]).close().save(folder))
    assert (verdict["exit_code"], verdict["boundary"]) == (3, None)


@pytest.mark.parametrize("value", [7, True, "", "9" * 16, "a,b,c d", "../x"])
def test_labels_of_any_form_give_a_verdict(folder, cli, value):
    def spoil(lines):
        odd = (names.BY, names.AT_MS, names.AFTER_MS, names.PEERS, names.PROTECTED, names.UNSEEN, names.COUNTED)
        for line in lines[2:-2]:
            line["labels"] = dict.fromkeys((*odd, names.PROGRAM, names.SESSION, names.KINDS), value)

    agent, boundary = observed_run(SECRET)
    record = saved(folder, agent, boundary.rebuilt(spoil))
    for command in (["verify"], ["show"], ["export", "--format", "csv"], ["report", "-o", folder / "page.html"]):
        assert cli(*command, record).exit_code in (0, 1)
    assert cli("verify", record).exit_code == 1
