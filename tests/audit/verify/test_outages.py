"""`--accept-outage`."""

import json

import pytest

from recorderd.audit import Demands, Outage, Verdict, check_record
from recorderd_format.lines import format_time, now_ms
from tests.support.forger import SECOND_WITNESS, WITNESS, Forger

START = now_ms() + 60_000
END = START + 600_000
PERIOD = f"{format_time(START)}/{format_time(END)}"


def session(at_ms=START + 1000):
    return Forger(at_ms=at_ms).work()


@pytest.fixture
def caught_up(authority):
    """A record that is stamped in time, and first witnessed `after` the outage's end."""
    return lambda forger, after=3000: forger.witnessed(counts=[13], at_ms=END + after).stamped(authority)


def test_lines_of_an_accepted_outage_pass_and_every_verdict_names_it(folder, cli, verify, strict, caught_up):
    record = caught_up(session()).save(folder)
    assert verify(record, *strict)["fails"] == ("WITNESS", "gap", 0)
    flags = *strict, "--accept-outage", "2020-01-01/2020-01-02", "--accept-outage", PERIOD
    verdict = verify(record, *flags)
    assert verdict["ok"] and verdict["witnesses"]["excused"] == [{"first": 0, "last": 12}]
    named = {"party": "witness", "from": format_time(START), "to": format_time(END)}
    assert verdict["witnesses"]["accepted_outages"] == [named]

    assert cli("report", record, *flags, "-o", folder / "report.html").exit_code == 0
    texts = cli("verify", record, *flags).stdout, cli("verify", folder, *flags).stdout
    for text in (*texts, (folder / "report.html").read_text()):
        assert f"outage of the witnesses from {format_time(START)} to {format_time(END)}" in text
    assert "1 record would be late otherwise" in texts[1]


@pytest.mark.parametrize(
    ("written_ms", "after", "ok"),
    [
        (START + 1000, 10_000, True),
        (START + 1000, 10_001, False),  # not covered promptly
        (START - 9000, 0, True),  # still within its lag when the outage began
        (START - 11_000, 0, False),  # backdated to before that
        (START + 1000, 3_600_000, False),  # backdated into the period, an hour after it
        (END + 1000, 12_000, False),  # after the period, the usual lag holds
    ],
    ids=range(6),  # the times differ between the processes that collect these
)
def test_an_outage_excuses_no_more_than_itself(folder, verify, strict, caught_up, written_ms, after, ok):
    assert verify(caught_up(session(written_ms), after).save(folder), *strict, "--accept-outage", PERIOD)["ok"] == ok


def test_a_witnesss_outage_leaves_the_timestamps_binding_and_the_reverse(folder, verify, strict, authority):
    record = session().witnessed(counts=[13], at_ms=END).batched(authority, at_ms=END).save(folder)
    of_witness, of_authority = ("--accept-outage", PERIOD), ("--accept-outage", f" Authority = {PERIOD}")
    for flags, gates in ((of_witness, ["TIMESTAMP"]), (of_authority, ["WITNESS"]), (of_witness + of_authority, [])):
        assert [failure["gate"] for failure in verify(record, *strict, *flags)["failures"]] == gates


def test_one_witnesss_outage_does_not_excuse_another(folder, verify, strict, caught_up):
    record = caught_up(session()).witnessed(SECOND_WITNESS).save(folder)
    flags = *strict, "--witness-key", SECOND_WITNESS.public_key, "--min-witnesses", 2, "--accept-outage"
    (folder / "witness.json").write_text(json.dumps({"witness_key": WITNESS.public_key}))
    assert verify(record, *flags, f"{folder / 'witness.json'}={PERIOD}")["ok"]
    assert not verify(record, *flags, f"{SECOND_WITNESS.public_key}={PERIOD}")["ok"]


def test_outages_that_follow_closely_add_up_and_a_stored_verdict_keeps_them(folder, caught_up):
    outages = [Outage(START, START + 60_000), Outage(START + 65_000, END)]
    record = caught_up(session()).save(folder)
    verdict = check_record(record, Demands(max_lag=10, outages=outages))
    assert verdict.ok and Verdict.load(verdict.dump()).witnesses.outages == outages
    assert not check_record(record, Demands(max_lag=4, outages=outages)).ok


def test_an_outage_does_not_excuse_lines_that_no_witness_saw(folder, verify, strict, authority):
    record = session().witnessed(counts=[5], at_ms=END).stamped(authority).save(folder)
    assert verify(record, *strict, "--accept-outage", PERIOD)["fails"] == ("WITNESS", "gap", 5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2027-01-02", "FROM/TO"),
        ("2027-01-02/", "the end of --accept-outage is no time"),
        ("2027-01-03/2027-01-02", "is after"),
        (f"{SECOND_WITNESS.public_key}={PERIOD}", "no --witness-key pins"),
    ],
    ids=["one time", "open end", "backwards", "unpinned"],
)
def test_a_bad_period_is_refused_with_its_cause(folder, cli, strict, text, cause):
    done = cli("verify", session().save(folder), *strict, "--accept-outage", text)
    assert done.exit_code == 2 and cause in done.output


def test_an_outage_without_a_lag_is_refused(folder, cli):
    assert "needs --strict or --max-lag" in cli("verify", session().save(folder), "--accept-outage", PERIOD).output
