"""Real daemons whose witnesses and authorities are away, or hang."""

import time

from recorderd_format.lines import parse_time
from tests.support import recorderd, wait_for
from tests.support.daemon import Daemon, lines_of
from tests.support.witness import Witness


def attested(daemon, session="s"):
    return (daemon.data / f"closed/{session}.jsonl").exists() and not (
        daemon.data / f"unvouched/{session}.jsonl"
    ).exists()


def test_an_outage_of_seven_seconds_or_a_request_that_hangs_costs_nothing(processes, folder, witness, authority, relay):
    """Side by side, to take the time only once."""
    hosts = {}
    for name, how in {
        "busy": 503,
        "later": (503, 30),
        "gone": "reset",
        "lost": 404,
        "silent": "hang",
        "once": None,
    }.items():
        parties = relay(witness), relay(authority)
        env = {"HIVE_WITNESS_URL": parties[0].url, "HIVE_TSA_URL": parties[1].url}
        hosts[Daemon(processes, folder, name=name, env=env)] = how, parties
    for daemon, (how, parties) in hosts.items():
        for party in parties:
            party.away(7, how) if how else party.next.append("hang")
        daemon.send("PreToolUse")
        daemon.send("SessionEnd")
    wait_for(lambda: all(map(attested, hosts)))

    pins = [word for daemon in hosts for word in ("--key", daemon.key_json)]
    pins += "--witness-key", witness.key, "--ca-file", authority.root_pem, "--ask-witness", witness.url
    checked = recorderd("verify", *(daemon.record() for daemon in hosts), "--strict", *pins)
    assert checked.returncode == 0, checked.stdout
    assert all(len(party.asked) < 25 for _, parties in hosts.values() for party in parties)


def test_a_session_that_starts_after_a_long_outage_is_attested_in_time(processes, folder, witness, authority, relay):
    parties = relay(witness), relay(authority)
    daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": parties[0].url, "HIVE_TSA_URL": parties[1].url})
    for party in parties:
        party.away(60, (503, 600))
    daemon.send("SessionEnd", "old")
    time.sleep(11)  # the last tries are spent
    assert all(len(party.asked) <= 6 for party in parties)
    for party in parties:
        party.away(0)
    daemon.send("SessionEnd")
    wait_for(lambda: attested(daemon) and attested(daemon, "old"))
    pins = "--key", daemon.key_json, "--witness-key", witness.key, "--ca-file", authority.root_pem
    assert recorderd("verify", daemon.record(), "--strict", *pins).returncode == 0

    start = daemon.lines("old")[0]["t"]
    end = daemon.lines()[0]["t"]
    assert parse_time(end) > parse_time(start) + 10_000
    outages = "--accept-outage", f"{start}/{end}", "--accept-outage", f"authority={start}/{end}"
    assert recorderd("verify", daemon.record("old"), "--strict", *pins).returncode == 1
    assert recorderd("verify", daemon.record("old"), "--strict", *pins, *outages).returncode == 0


def test_the_answers_of_a_slow_party_count_and_it_is_not_asked_twice_for_long(processes, folder, witness, relay):
    slow = relay(witness, delay=1.3)
    daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": slow.url})
    daemon.send("SessionEnd", "first")
    wait_for(lambda: attested(daemon, "first"))
    before = len(slow.asked)
    daemon.send("SessionEnd")
    wait_for(lambda: attested(daemon))
    assert len(slow.asked) == before + 1


def test_a_statement_that_cannot_be_stored_is_asked_for_again(processes, folder):
    daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": Witness(processes, folder / "witness").url})
    (statements := daemon.records / "s.witness.jsonl").mkdir()
    daemon.send("SessionEnd")
    wait_for(lambda: "cannot store" in daemon.log.read_text())
    assert not attested(daemon)
    statements.rmdir()
    wait_for(lambda: attested(daemon))
    assert [line["count"] for line in lines_of(statements)] == [3]
