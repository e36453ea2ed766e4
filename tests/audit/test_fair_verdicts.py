"""No command says more than it checked, and none accuses an honest owner."""

import json
import re
import shlex
import shutil

import pytest

from recorderd_format import names
from tests.support.authority import AuthorityServer
from tests.support.daemon import Daemon
from tests.support.forger import FINGERPRINT_KEY, POLICY, RECORDER, SECOND_WITNESS, WITNESS, Forger, key_of
from tests.support.witness import Witness


def successor_of(earlier, session, **options):
    count = len(earlier.raws)
    link = {names.FOLLOWS: earlier.session, names.FOLLOWS_COUNT: count, names.FOLLOWS_HEAD: earlier.head(count).head}
    return Forger(session, labels={names.SUCCESSOR: "keys", **link}, **options).work()


def page_of(cli, folder, *args):
    cli("report", *args, "-o", folder / "report.html")
    return (folder / "report.html").read_text()


@pytest.mark.parametrize("following", [False, True])
def test_records_from_before_ml_dsa_pass_once_the_earlier_key_file_is_pinned_too(following, folder, verify, cli):
    old, new = Forger("old").work(), Forger("new", pq="pq").work()
    before, key = folder / "key-before-ml-dsa.json", folder / "key.json"
    before.write_text(json.dumps({"public_key": RECORDER.public_key}))
    key.write_text(json.dumps({"public_key": RECORDER.public_key, "pq_public_key": new.pq_key.public_key}))
    flags = "--key", key, *(("--follow-successions", key) if following else ())
    failure = verify(old.save(folder / "records"), *flags)["first_failure"]
    assert f"keys/by-id/{RECORDER.key_id}/key-before-ml-dsa.json" in failure["next"]
    new.save(folder / "records")
    assert cli("verify", folder / "records", *flags, "--key", before).exit_code == 0
    assert not verify(Forger(pq="another").save(folder), *flags, "--key", before)["ok"]


def test_a_changed_first_line_gets_no_advice_about_pins(folder, verify):
    forger = Forger(pq="pq")
    forger.raws[1] = json.dumps({k: v for k, v in forger.line(1).items() if k != "sig_pq"}).encode() + b"\n"
    assert verify(forger.save(folder))["first_failure"]["next"].startswith("Do not rely")


def test_demanding_more_witnesses_never_excuses_a_late_one(folder, verify):
    forger = Forger().work().witnessed(counts=[1]).witnessed(SECOND_WITNESS, [1])
    record = forger.witnessed(counts=[13], lag_ms=3_600_000).save(folder)
    for needed in (1, 2):
        assert verify(record, "--max-lag", 10, "--min-witnesses", needed)["fails"] == ("WITNESS", "gap", 1)
    doubts = verify(record, "--min-witnesses", 2)["not_checked"]
    assert any("2 witnesses agree on the lines from 1 on" in doubt for doubt in doubts)


def test_lines_that_the_lag_or_the_timestamps_do_not_reach_are_named(folder, verify, authority):
    record = Forger(recorder="other/1").work().witnessed().stamped(authority, [1]).save(folder)
    doubts = " ".join(verify(record, "--max-lag", 10, "--ca-file", authority.root_pem)["not_checked"])
    assert "line 0 does not name recorderd" in doubts and "lines from 1 on were written" in doubts


def test_a_statement_with_a_key_twice_does_not_hold(folder, verify):
    record = Forger().work().witnessed(counts=[13]).save(folder)
    statements = folder / "s1.witness.jsonl"
    statements.write_text('{"count": 1, ' + statements.read_text()[1:])
    assert "twice" in verify(record)["first_failure"]["why"]


def test_a_policys_label_cannot_speak_for_the_recorder(folder, verify):
    policy = {**POLICY, "labels": {names.MODE: names.MODE_SERVICE}}
    assert verify(Forger(policy=policy, labels=None).save(folder))["summary"]["mode"] is None


@pytest.mark.parametrize("session", ["s1~2", "a-name-that-sorts-first"])
def test_a_successor_shows_offline_that_the_record_before_it_was_cut_short(session, folder, cli):
    earlier = Forger().work()
    successor_of(earlier, session, key=key_of("rotated")).save(folder)
    alone = cli("verify", folder)
    assert alone.exit_code == 0 and "without the record that it follows" in alone.output
    earlier.save(folder)
    both = cli("verify", folder)
    assert both.exit_code == 0 and "without the record that it follows" not in both.output
    earlier.rebuilt(lambda lines: lines.__delitem__(slice(5, None))).close().save(folder)
    cut = cli("verify", folder)
    assert cut.exit_code == 1 and "cut short" in cut.output.splitlines()[0]


def test_a_record_that_was_moved_to_another_folder_is_still_its_successors_beginning(folder, cli):
    earlier = Forger().work()
    successor_of(earlier, "s1~2").save(folder / "records")
    earlier.save(folder / "old")
    assert "without the record that it follows" not in cli("verify", folder).output
    Forger().call().close().save(folder / "old")
    assert cli("verify", folder).exit_code == 1
    Forger(key=key_of("another owner")).call().close().save(folder / "old")
    done = cli("verify", folder)
    assert done.exit_code == 0 and "without the record that it follows" in done.output


def test_the_successor_of_a_moved_record_names_it_without_a_count(folder, cli):
    Forger("s1~2", labels={names.SUCCESSOR: "moved", names.FOLLOWS: "s1"}).work().save(folder)
    assert "moved out of the data folder. It follows s1." in cli("verify", folder / "s1~2.jsonl").output
    Forger().work().save(folder)
    assert cli("verify", folder).exit_code == 0


def test_a_data_folder_without_its_keys_passes_and_hides_no_record_at_its_top(folder, cli):
    Forger().work().save(folder / "records")
    (folder / "closed").mkdir()
    (folder / "closed/s1.jsonl").touch()
    assert cli("verify", folder).exit_code == 0
    stray = Forger("stray").work().save(folder)
    stray.write_bytes(stray.read_bytes().replace(b"Read", b"Reed"))
    assert cli("verify", folder).exit_code == 1


def test_an_exports_own_command_passes_though_one_session_had_no_witness(folder, cli, monkeypatch):
    Forger("seen").work().witnessed().save(folder / "records")
    Forger("outage").work().save(folder / "records")
    assert cli("export", folder / "records", "-o", folder / "out").exit_code == 0
    monkeypatch.chdir(folder / "out")
    [command] = [line for line in (folder / "out/README.txt").read_text().splitlines() if "recorderd verify" in line]
    assert cli(*shlex.split(command)[1:]).exit_code == 0


@pytest.mark.parametrize("command", [["verify"], ["ls"], ["report", "-o", "r.html"], ["export", "-o", "out"]])
def test_one_file_of_statements_for_two_sessions_is_a_wrong_call(command, folder, cli, monkeypatch):
    monkeypatch.chdir(folder)
    for session in "ab":
        Forger(session).work().witnessed().save(folder / "records")
    done = cli(*command, "records", "--witness", "records/a.witness.jsonl")
    assert done.exit_code == 2 and "one session's files" in done.output


def test_calls_that_escaped_the_scope_check_stand_beside_the_verdict(folder, cli):
    forger = Forger().ask("Read").answer(tool={"name": "Curl", "use_id": "call-2"})
    forger.add(names.POST_TOOL_USE, tool={"name": "Curl"}).close().save(folder / "records")
    Forger("free", policy=None).call().close().save(folder / "records")
    said = cli("verify", folder / "records").output
    assert "1 outcome without a call" in said and "1 input changed" in said and "1 record without an admission" in said
    page = page_of(cli, folder, folder / "records")
    assert "2 calls ran unannounced" in page and "Whether a record was withheld" in page


def test_ls_says_when_intact_and_witnessed_rest_on_no_pin(folder, cli):
    Forger().work().witnessed().save(folder)
    said = cli("ls", folder).stderr
    assert "no key was pinned" in said and "Who the witnesses are" in said
    assert not cli("ls", folder, "--key", RECORDER.public_key, "--witness-key", WITNESS.public_key).stderr


def test_a_report_calls_no_value_of_a_failed_record_proven(folder, cli):
    record, disclosure = Forger().work().save(folder), folder / "prompt.json"
    (folder / "key").write_text(FINGERPRINT_KEY.hex())
    (folder / "value").write_text('"Fix the bug."')
    cli(
        "reveal", record, "--seq", 3, "--value", folder / "value", "--fingerprint-key", folder / "key", "-o", disclosure
    )
    assert "prompt, proven" in page_of(cli, folder, record, "--disclosure", disclosure)
    page = page_of(cli, folder, record, "--disclosure", disclosure, "--key", WITNESS.public_key)
    assert "prompt, not checkable" in page and "prompt, proven" not in page


def test_the_strict_report_names_the_lag_that_it_allowed(folder, cli, strict, authority):
    record = Forger().work().witnessed().stamped(authority).save(folder)
    assert "within 24 h" in page_of(cli, folder, record, *strict, "--max-lag", 86_400)


def test_the_report_says_how_far_the_witnesses_saw(folder, cli):
    assert "only the first 4 of 13" in page_of(cli, folder, Forger().work().witnessed(counts=[4]).save(folder))


def test_a_real_owner_passes_strict_through_resumes_ml_dsa_a_rotation_and_a_new_policy(folder, processes, cli):
    witness, authority = Witness(processes, folder / "witness"), AuthorityServer(processes, folder / "tsa")
    daemon = Daemon(
        processes, folder, policy=POLICY, env={"HIVE_WITNESS_URL": witness.url, "HIVE_TSA_URL": authority.url}
    )

    def session_then_stop():
        for event in (names.SESSION_START, names.STOP, names.SESSION_END, "Notification"):  # the last straggles
            daemon.send(event)
        daemon.stop()

    session_then_stop()
    daemon.start()
    session_then_stop()
    daemon.env["HIVE_PQ"] = "1"
    daemon.start()
    session_then_stop()
    pinned = shutil.copy(daemon.key_json, folder / "pinned.json")
    assert cli("keys", "rotate", "--dir", daemon.data).exit_code == 0
    daemon.start()
    session_then_stop()
    daemon.admit({**POLICY, "hosts": []})
    daemon.start()
    session_then_stop()

    pins = "--key", pinned, "--follow-successions", daemon.key_json, "--witness-key", witness.key
    asking = "--ask-witness", witness.url, "--witness-token", witness.token
    check = "verify", daemon.data, "--strict", *pins, "--ca-file", authority.root_pem, *asking
    [earlier_key] = re.findall(r"keys/by-id/\S+json", cli(*check).output)
    done = cli(*check, "--key", daemon.data / earlier_key)
    assert done.exit_code == 0 and "INTACT: 4 records" in done.output, done.output
    assert "remembers the end" not in done.output and "without the record that it follows" not in done.output


def test_an_empty_name_does_not_stand_for_the_only_session(folder, cli):
    Forger().work().save(folder / "records")
    assert cli("verify", "", "--dir", folder).exit_code == 2
