"""WITNESS and TIMESTAMP against the record's owner, who holds its key."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recorderd.audit import Demands, check_record
from recorderd_format import names
from recorderd_format.errors import Unreachable
from recorderd_format.lines import now_ms
from recorderd_tsa.authority import Authority
from recorderd_witness.client import WitnessClient
from tests.support.forger import RECORDER, SECOND_WITNESS, WITNESS, Forger, key_of
from tests.support.processes import free_port
from tests.support.witness import Witness

HOUR = 3_600_000
REFERENCE = "hive-recorder/1.2.2"


def slow(**first):
    """A session whose lines are a minute apart, so that no statement is in time for any line but its last."""
    forger = Forger(**first).add("SessionStart", after_ms=60_000)
    for _ in range(3):  # lines 3 to 8
        forger.ask(after_ms=60_000).answer(after_ms=60_000)
    return forger.close(after_ms=60_000)


def test_an_honest_record_passes_strict_with_statements_in_any_order(folder, verify, strict, authority):
    forger = slow().witnessed().stamped(authority)
    forger.statements.reverse()
    verdict = verify(forger.save(folder), *strict)
    assert (verdict["exit_code"], verdict["gates"]["WITNESS"], verdict["gates"]["TIMESTAMP"]) == (0, "PASS", "PASS")
    assert any("cut short" in line and "longest silence is 60.0 s" in line for line in verdict["not_checked"])


def test_a_record_rebuilt_with_old_times_and_a_fresh_last_seal_fails(folder, verify, strict, authority):
    forger = Forger(recorder=REFERENCE).work().close(after_ms=HOUR)
    verdict = verify(forger.witnessed(counts=[15]).stamped(authority, [15]).save(folder), *strict)
    assert verdict["fails"] == ("WITNESS", "gap", 0)
    assert [failure["gate"] for failure in verdict["failures"]] == ["WITNESS", "TIMESTAMP"]


@pytest.mark.parametrize("skipped", [0, 5, 10])
def test_line_0_every_call_and_every_seal_must_be_witnessed_in_time(skipped, folder, verify, strict, authority):
    counts = [count for count in (1, 4, 6, 8, 11) if count != skipped + 1]
    forger = slow(recorder=REFERENCE).witnessed(counts=counts).stamped(authority)
    gate, kind, line = verify(forger.save(folder), *strict)["fails"]
    assert (gate, kind) == ("WITNESS", "gap") and skipped - 2 <= line <= skipped


@pytest.mark.parametrize(("recorder", "passes"), [(REFERENCE, True), ("recorderd/0.1.0", False)])
def test_only_our_own_records_must_have_every_line_witnessed_in_time(
    recorder, passes, folder, verify, strict, authority
):
    forger = slow(recorder=recorder).witnessed(counts=[1, 4, 6, 8, 11]).stamped(authority)
    assert verify(forger.save(folder), *strict)["ok"] == passes


@pytest.mark.parametrize("pins", [[], ["--key", RECORDER.public_key], ["--witness-key", WITNESS.public_key]])
def test_strict_without_both_pins_is_a_wrong_call(pins, folder, cli):
    assert cli("verify", slow().witnessed().save(folder), "--strict", *pins).exit_code == 2


def test_the_forgers_own_keys_do_not_pass(folder, verify, strict, authority):
    assert (
        verify(slow(key=key_of("forger")).witnessed().stamped(authority).save(folder), *strict)["fails"][0] == "KEY_PIN"
    )
    verdict = verify(slow().witnessed(key_of("forger")).save(folder), "--witness-key", WITNESS.public_key)
    assert verdict["fails"][:2] == ("WITNESS", "gap")
    assert verdict["witnesses"]["not_counted"] == {key_of("forger").public_key: 11}


def test_pinning_a_witness_demands_a_statement(folder, verify):
    assert verify(slow().save(folder), "--witness-key", WITNESS.public_key)["fails"][0] == "WITNESS"


def test_each_line_needs_the_required_number_of_witnesses(folder, verify, strict, authority):
    flags = *strict, "--witness-key", SECOND_WITNESS.public_key, "--min-witnesses", "2"
    forger = slow().witnessed().stamped(authority).witnessed(SECOND_WITNESS, [1, 2, 3, 7, 8, 9, 10, 11])
    verdict = verify(forger.save(folder), *flags)
    assert verdict["fails"] == ("WITNESS", "gap", 3) and "lines 3 to 5" in verdict["first_failure"]["why"]
    assert verify(forger.witnessed(SECOND_WITNESS, [4, 5, 6]).save(folder), *flags)["ok"]


@pytest.mark.parametrize("spell", [lambda key: key + "=", lambda key: key[:-1] + chr(ord(key[-1]) + 1)])
def test_one_witness_is_not_two_under_another_spelling(spell, folder, verify, cli):
    twin = key_of("witness")
    twin.public_key = spell(WITNESS.public_key)
    record = slow().witnessed().witnessed(twin).save(folder)
    assert verify(record, "--min-witnesses", "2")["fails"][0] == "WITNESS"
    assert cli("verify", record, "--witness-key", twin.public_key).exit_code == 2


def test_one_witness_is_not_two_when_pinned_twice(folder, verify):
    flags = ["--witness-key", WITNESS.public_key] * 2
    assert not verify(slow().witnessed().witnessed().save(folder), *flags, "--min-witnesses", "2")["ok"]


@pytest.mark.parametrize("pins", [[], ["--witness-key", RECORDER.public_key]])
def test_the_recorder_is_no_witness_of_its_own(pins, folder, verify):
    assert verify(slow().witnessed(RECORDER).save(folder), *pins)["fails"][0] == "WITNESS"


@pytest.mark.parametrize("other", [{"session_fp": "1" * 64}, {"recorder_key": WITNESS.public_key}, {"head": "1" * 64}])
def test_a_statement_about_something_else_is_a_contradiction(other, folder, verify):
    assert verify(slow().witnessed().witnessed(counts=[3], **other).save(folder))["fails"][:2] == (
        "WITNESS",
        "contradiction",
    )


def test_a_statement_with_an_altered_time_is_a_contradiction(folder, verify):
    forger = slow().witnessed()
    forger.statements[2]["witnessed_at"] = forger.statements[3]["witnessed_at"]
    assert verify(forger.save(folder))["fails"][:2] == ("WITNESS", "contradiction")


def test_lines_dated_after_their_statements_are_a_clock_fault(folder, verify, strict, authority):
    verdict = verify(slow().witnessed(lag_ms=-HOUR).stamped(authority, lag_ms=-60_000).save(folder), *strict)
    assert [failure["kind"] for failure in verdict["failures"]] == ["clock", "clock"]
    assert verdict["witnesses"]["counted"] == {}
    assert verify(slow().witnessed(lag_ms=-1500).stamped(authority, lag_ms=-999).save(folder), *strict)["ok"]


def test_a_clock_that_is_behind_is_told_from_a_witness_that_was_down(folder, verify, strict, authority):
    assert (
        verify(slow().witnessed(lag_ms=HOUR).stamped(authority, lag_ms=HOUR).save(folder), *strict)["kind"] == "clock"
    )
    down = slow().witnessed(counts=[1, 2, 3]).witnessed(counts=[11], lag_ms=HOUR).stamped(authority)
    assert verify(down.save(folder), *strict)["kind"] == "gap"


def test_a_line_dated_ahead_is_not_covered_through_an_honest_later_one(folder, verify, strict, authority):
    forger = Forger().ask(after_ms=HOUR).close(after_ms=-HOUR).witnessed(counts=[2, 5]).stamped(authority)
    assert verify(forger.save(folder), *strict)["fails"] == ("WITNESS", "clock", 2)


def test_old_statements_expose_a_rebuilt_record(folder, verify):
    honest = slow().witnessed()
    forger = honest.rebuilt(lambda lines: lines[5]["tool"].update(name="Edit"))
    forger.statements = honest.statements
    assert verify(forger.save(folder))["fails"] == ("WITNESS", "contradiction", 5)


def test_a_trimmed_record_is_a_contradiction_though_its_first_failure_is_a_gap(folder, verify, strict):
    forger = slow().witnessed()
    del forger.raws[7:]
    verdict = verify(forger.save(folder), *strict)
    assert (verdict["fails"][:2], verdict["kind"]) == (("SEAL", "gap"), "contradiction")


def test_coverage_and_lag_are_each_demanded_by_their_own_flag(folder, verify):
    record = slow().witnessed(counts=[1, 2, 3, 4]).save(folder)
    assert verify(record, "--require-witness", "--max-lag", "1")["ok"]
    assert verify(record, "--full-coverage")["fails"] == ("WITNESS", "gap", 4)
    record = slow().witnessed(counts=[11]).save(folder)
    assert verify(record, "--full-coverage")["ok"]
    assert verify(record, "--max-lag", "1")["fails"] == ("WITNESS", "gap", 0)
    assert not verify(slow().save(folder), "--require-witness")["ok"]


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(1, 11), st.integers(-3000, 200_000)), max_size=25),
    st.integers(1, 3),
)
def test_coverage_agrees_with_counting_line_by_line(tmp_path_factory, statements, needed):
    forger, keys = slow(), [key_of(f"witness {number}") for number in range(3)]
    for witness, count, lag in statements:
        forger.witnessed(keys[witness], [count], lag_ms=lag)
    demands = Demands(min_witnesses=needed, max_lag=100)
    found = check_record(forger.save(tmp_path_factory.getbasetemp()), demands).witnesses.shortfalls
    for seq in range(11):
        seen = [(w, forger.time_of(count) + lag) for w, count, lag in statements if count > seq and lag >= -2000]
        in_time = {witness for witness, at_ms in seen if at_ms <= forger.time_of(seq + 1) + 100_000}
        expected = [] if len(in_time) >= needed else ["late"] if len(dict(seen)) >= needed else ["none"]
        assert [short.cover for short in found if short.first <= seq <= short.last] == expected


def test_a_gap_is_found_in_a_record_too_long_to_be_kept_in_memory(folder):
    forger = Forger(policy=None)
    for _ in range(14_000):
        forger.add("Note", after_ms=100)
    forger.witnessed(counts=[count for count in range(14_001, 0, -50) if not 4000 < count < 4500])
    found = check_record(forger.save(folder), Demands(max_lag=10, full_coverage=True)).witnesses
    assert (found.shortfalls, found.lines_covered) == ([(3951, 4400, "late")], 14_001)


@pytest.mark.parametrize(("counts", "line"), [([11], 0), ([1], 10), ([], None)])
def test_the_start_and_the_final_seal_need_a_timestamp_in_time(counts, line, folder, verify, strict, authority):
    assert verify(slow().witnessed().stamped(authority, counts).save(folder), *strict)["fails"] == (
        "TIMESTAMP",
        "gap",
        line,
    )


def test_a_late_token_between_the_ends_does_no_harm(folder, verify, strict, authority):
    assert verify(slow().witnessed().stamped(authority).stamped(authority, [5], lag_ms=HOUR).save(folder), *strict)[
        "ok"
    ]


def test_a_token_of_the_forgers_own_authority_is_never_counted(folder, verify, strict):
    record = slow().witnessed().stamped(Authority(folder / "forged")).save(folder)
    assert verify(record, *strict)["fails"][0] == "TIMESTAMP"
    assert verify(record, *strict[-2:])["fails"][0] == "TIMESTAMP"
    assert verify(record, "--require-timestamp")["fails"][0] == "TIMESTAMP"
    verdict = verify(record)
    assert verdict["gates"]["TIMESTAMP"] == "NONE" and any("--ca-file" in line for line in verdict["not_checked"])


@pytest.mark.parametrize("field", ["token", "count", "head", "v", "damage"])
def test_a_token_that_is_not_of_its_line_is_a_contradiction(field, folder, verify, authority):
    forger = slow().stamped(authority)
    first, last = forger.tokens
    damaged = base64.b64encode(base64.b64decode(first["token"])[:-4] + b"1234").decode()
    first |= {"token": damaged} if field == "damage" else {field: "other" if field == "v" else last[field]}
    assert verify(forger.save(folder))["fails"][:2] == ("TIMESTAMP", "contradiction")


def test_a_torn_last_statement_is_left_out(folder, verify):
    record = slow().witnessed().save(folder)
    statements = folder / "s1.witness.jsonl"
    statements.write_bytes(statements.read_bytes()[:-30])
    assert verify(record)["witnesses"]["lines_covered"] == 10


def test_lost_events_fail_strict_as_a_gap_and_nothing_else(folder, verify, strict, authority):
    record = Forger().add(names.LOST_EVENTS, labels={names.LOST: 7}).close().witnessed().stamped(authority).save(folder)
    assert verify(record, *strict)["fails"] == ("SEAL", "gap", 2)
    assert verify(record)["ok"]


def test_a_record_may_go_on_after_its_end_but_strict_wants_it_closed_again(folder, verify, strict, authority):
    forger = Forger().work().call()
    assert verify(forger.witnessed().stamped(authority).save(folder), *strict)["fails"] == ("SEAL", "gap", 14)
    assert verify(forger.close().witnessed().stamped(authority).save(folder), *strict)["ok"]


class TestAskingTheWitness:
    @pytest.fixture
    def witness(self, processes, folder):
        return Witness(processes, folder / "witness")

    def heard(self, forger, witness, counts, key=RECORDER):
        forger.statements += [witness.post(forger.head(count), key)[2] for count in counts]
        return forger

    def test_its_memory_counts_and_catches_what_passes_offline(self, witness, folder, verify):
        offline = "--key", RECORDER.public_key, "--witness-key", witness.key_file, "--full-coverage", "--require-end"
        asking = *offline, "--ask-witness", witness.url
        honest = self.heard(Forger().work(), witness, [1, 5, 9, 13])
        verdict = verify(honest.save(folder), *asking)
        assert verdict["ok"] and verdict["witnesses"]["counted"] == {witness.key: 4}
        assert not any("cut short" in line for line in verdict["not_checked"])
        statements, honest.statements = honest.statements, []
        assert verify(honest.save(folder), *asking)["ok"]

        trimmed = honest.rebuilt(lambda lines: lines.__delitem__(slice(5, None))).close()
        trimmed.statements = statements[:2]
        record = self.heard(trimmed, witness, [7]).save(folder)
        assert verify(record, *offline)["ok"]
        assert verify(record, *asking)["fails"][:2] == ("WITNESS", "contradiction")

    def test_a_statement_that_it_signed_and_does_not_remember_fails(self, witness, folder, verify):
        record = self.heard(Forger().work(), witness, [13], key=None).save(folder)
        verdict = verify(record, "--witness-key", witness.key, "--ask-witness", witness.url)
        assert "does not remember" in verdict["first_failure"]["why"]

    def test_a_copy_from_before_a_resume_fails_and_says_that_a_new_copy_may_pass(self, witness, folder, verify):
        forger = self.heard(Forger().work(), witness, [13])
        record = forger.save(folder)
        self.heard(forger.call().close(), witness, [14, 17])
        asking = "--witness-key", witness.key, "--ask-witness", f"{witness.url},"
        failure = verify(record, *asking)["first_failure"]
        assert "saw 17 lines" in failure["why"] and "went on" in failure["why"] and "new copy" in failure["next"]
        assert verify(forger.save(folder), *asking)["ok"]

    def test_it_settles_nothing_of_a_record_whose_end_it_was_not_told(self, witness, folder, verify, cli):
        record = self.heard(Forger().work(), witness, [1]).witnessed().save(folder / "records")
        pins = "--witness-key", witness.key, "--witness-key", WITNESS.public_key
        asking = *pins, "--full-coverage", "--ask-witness", witness.url, "--witness-token", witness.token
        verdict = verify(record, *asking)
        assert verdict["ok"] and any("cut short" in line for line in verdict["not_checked"])
        assert "remembers the end of 1 record" in cli("verify", record.parent, *asking).output

    def test_it_must_be_pinned_and_answer(self, witness, folder, verify):
        record = self.heard(Forger().work(), witness, [13]).witnessed().save(folder)
        for pins in ([], ["--witness-key", WITNESS.public_key]):
            assert "not pinned" in verify(record, *pins, "--ask-witness", witness.url)["first_failure"]["why"]
        dead = f"http://127.0.0.1:{free_port()}/v1/witness"
        assert verify(record, "--witness-key", witness.key, "--ask-witness", dead)["fails"][:2] == ("WITNESS", "gap")

    def test_a_listing_that_breaks_off_counts_for_nothing(self, witness, folder, verify, cli, monkeypatch):
        record = self.heard(Forger().work(), witness, [1, 13]).save(folder / "records")
        self.heard(Forger("withheld").work(), witness, [13])
        listing = WitnessClient._listing

        async def broken(client, name, *args):
            async for entry in listing(client, name, *args):
                yield entry
            if name != "successions":
                raise Unreachable("it broke off")

        monkeypatch.setattr(WitnessClient, "_listing", broken)
        asking = "--witness-key", witness.key, "--ask-witness", witness.url, "--witness-token", witness.token
        verdict = verify(record, *asking)
        assert verdict["fails"][:2] == ("WITNESS", "gap") and verdict["witnesses"]["counted"] == {witness.key: 2}
        totals = json.loads(cli("verify", record.parent, *asking, "--json").stdout.splitlines()[-1])
        assert (totals["unanswered"], totals["missing"], totals["totals"]["not_remembered"]) == (
            ["it broke off"],
            [],
            1,
        )

    def test_a_withheld_record_fails_the_folder(self, witness, folder, cli):
        records = folder / "records"
        self.heard(Forger("shown").work(), witness, [13]).save(records)
        flags = "--witness-key", witness.key, "--ask-witness", witness.url
        asking = "verify", records, *flags, "--witness-token", witness.token
        assert cli(*asking).exit_code == 0
        withheld = self.heard(Forger("withheld", at_ms=now_ms()).work(), witness, [13])
        done = cli(*asking, "--json")
        totals = json.loads(done.stdout.splitlines()[-1])
        assert (done.exit_code, totals["totals"]["missing"], totals["totals"]["contradictions"]) == (1, 1, 0)
        assert totals["missing"][0]["session_fp"] == withheld.head(1).session_fp
        assert "MISSING" in cli(*asking).output
        assert cli(*asking, "--until", "2020-01-01").exit_code == 0
        assert cli("verify", records, *flags).exit_code == 1  # without the token nothing shows that none is withheld
        (folder / "empty").mkdir()
        assert cli("verify", folder / "empty", *asking[2:], "--key", RECORDER.public_key).output.count("MISSING") == 2
