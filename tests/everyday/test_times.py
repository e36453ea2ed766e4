"""Times as a person types and reads them."""

import json
import re
from datetime import UTC, datetime

import pytest

from recorderd_format import spans
from recorderd_format.errors import BadData
from recorderd_format.lines import format_time, now_ms, parse_time
from tests.everyday.support import BERLIN, keep, rows
from tests.support.forger import RECORDER, WITNESS, Forger
from tests.support.processes import free_port

SANTIAGO = "<-04>4<-03>,M9.1.6/24,M4.1.6/24"  # changes its clocks at midnight
HOUR = 3_600_000


@pytest.mark.parametrize(
    ("where", "now", "typed", "start", "end"),
    [
        (BERLIN, "2027-01-04T23:30", "today", "2027-01-04T23:00", "2027-01-05T22:59"),
        (BERLIN, "2027-03-28T22:30", " Yesterday ", "2027-03-27T23:00", "2027-03-28T21:59"),
        (BERLIN, "2027-10-31T22:30", "today", "2027-10-30T22:00", "2027-10-31T22:59"),
        (SANTIAGO, "2027-09-05T12:00", "today", "2027-09-05T04:00", "2027-09-06T02:59"),
        (SANTIAGO, "2027-04-04T12:00", "yesterday", "2027-04-03T03:00", "2027-04-04T03:59"),
        (BERLIN, "2027-03-28T02:00", "3h", "2027-03-27T23:00", "2027-03-27T23:00"),
        (BERLIN, "2027-03-30T12:00", "7 D", "2027-03-23T12:00", "2027-03-23T12:00"),
        (BERLIN, "2027-03-30T12:00", "2027-01-05", "2027-01-05T00:00", "2027-01-05T23:59"),
    ],
)
def test_today_is_the_local_day_an_age_is_elapsed_time_and_a_date_is_utc(
    where, now, typed, start, end, zone, monkeypatch
):
    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.fromisoformat(now).replace(tzinfo=UTC)

    zone(where)
    monkeypatch.setattr(spans, "datetime", Clock)
    assert [format_time(ms)[:16] for ms in spans.span(typed, typed)] == [start, end]


@pytest.mark.parametrize("typed", ["", "h", "-3h", "1.5h", "3y", "tomorrow", "9" * 30 + "d", "9" * 5000 + "s"], ids=len)
def test_what_is_no_time_is_refused_with_examples(typed):
    with pytest.raises(BadData, match=r"--since is no time.*yesterday"):
        spans.span(typed, None)


def test_ls_export_events_and_the_journal_take_an_age(cli, folder):
    for name, hours in (("old", 30), ("new", 2)):
        keep(Forger(name, at_ms=now_ms() - hours * HOUR).work(), folder, "Go")
    assert [*rows(cli("ls", "--json", "--since", "3h"))] == ["new"]
    assert [*rows(cli("events", "--until", "1d"))] == ["old"]
    assert len(cli("events", "--since", "3h").stdout.splitlines()) == 13
    cli("export", folder / "state/recorderd", "--since", "3h", "-o", folder / "out")
    assert [path.stem for path in (folder / "out").glob("*.jsonl")] == ["new"]
    counts = [
        json.loads(cli("journal", "costs", "--runs", "--json", flag, "1h").stdout)["count"]
        for flag in ("--since", "--until")
    ]
    assert counts == [2, 0]


def test_text_has_local_time_with_its_zone_and_json_has_utc(cli, zone, folder):
    zone(BERLIN)
    for name, at in (("first", "2027-10-31T00:30:00Z"), ("second", "2027-10-31T01:30:00Z")):
        keep(Forger(name, at_ms=parse_time(at)).work(), folder, "Go")
    listed = cli("ls").stdout
    assert "2027-10-31 02:30:00 CEST  first" in listed and "2027-10-31 02:30:00 CET   second" in listed
    assert "2027-10-31 02:30:00 CET to" in cli("verify", "second").stdout
    assert rows(cli("ls", "--json"))["second"]["started"].startswith("2027-10-31T01:30")
    zone("<+0545>-5:45")
    assert " +0545 " in cli("journal", "search", "go").stdout


def test_a_reports_command_to_check_again_has_fixed_times(cli, folder):
    keep(Forger().work())
    nobody = f"http://127.0.0.1:{free_port()}"
    asked = "--ask-witness", nobody, "--key", RECORDER.public_key, "--witness-key", WITNESS.public_key
    cli("report", folder / "state/recorderd", *asked, "--since", "yesterday", "-o", folder / "page.html")
    assert re.search(r"--since [-\d]{10}T[:\d]{8}\.000Z", (folder / "page.html").read_text())


def test_a_report_of_a_time_says_that_it_selects_and_hides_no_failed_or_contradicting_record(cli, folder):
    def report(*span):
        done = cli("report", records, *span, "-o", page)
        text = page.read_text() if page.exists() else ""
        return done, [name for name in ("backdated", "empty.jsonl", "s-new", "s-old") if name in text]

    records, page = folder / "records", folder / "page.html"
    for name, hours in (("s-old", 30), ("s-new", 2)):
        Forger(name, at_ms=now_ms() - hours * HOUR).work().save(records)
    done, _ = report("--since", "1h")
    assert done.exit_code == 2 and "no session was active from" in done.stderr
    done, shown = report("--since", "3h")
    assert (done.exit_code, shown) == (0, ["s-new"]) and "Only the sessions that were active from" in done.stdout
    assert "This is a selection" in page.read_text() and "--since" not in page.read_text()
    assert report("--until", "3h")[1] == ["s-old"]

    Forger("s-new", at_ms=now_ms() - 50 * HOUR).work().save(records, "backdated")
    (records / "empty.jsonl").touch()
    done, shown = report("--since", "3h")
    assert (done.exit_code, shown) == (1, ["backdated", "empty.jsonl", "s-new"])
    assert "checks every record" in cli("verify", records, "--since", "3h").stderr
