"""Records, keys, a spool and a sandbox that recorderd 0.1.0 wrote.

A record that goes on today is not held to `--strict`: its lag would depend on how today's clock stands to its dates.
"""

import json

import pytest

from tests.fleet.archive.archiving import members
from tests.released.host import DATA, HOME, PINS, POLICY, in_sandbox, prompt, read
from tests.support import wait_for

CLOSED = {"closed": 12, "resumed": 10, "resumed~2": 5, "run_pruned": 12, "run_books": 12, "run_large": 11}
OPEN = {"open": 9, "open-ml-dsa": 3, "torn": 8, "spooled": 3, "boxed": 8}


def stored(host):
    return {path.name: path.read_bytes() for path in host.path(f"{DATA}/records").iterdir()}


def vouched(host, name):
    """The most lines that a statement covers, and that a token does."""
    return [max(line["count"] for line in host.lines(f"{name}.{kind}")) for kind in ("witness", "timestamps")]


def test_every_record_verifies_whole_and_the_closed_ones_strictly(host):
    def verified(names, *flags):
        files = [f"{DATA}/records/{name}.jsonl" for name in names]
        verdicts = map(json.loads, host.run("recorderd", "verify", *files, *PINS, *flags, "--json").splitlines())
        return {verdict["summary"]["session"]: verdict["entries"] for verdict in verdicts if "file" in verdict}

    assert verified(CLOSED, "--strict", "--min-witnesses", 2, "--admission", POLICY) == CLOSED
    assert verified(OPEN, "--require-timestamp") == OPEN
    assert host.verify("resumed~2", "--require-pq")["gates"]["PQ_SIGNATURE"] == "PASS"


def test_the_closed_records_are_archived_whole_and_one_resumes_from_the_ledger(host):
    before, last = stored(host), host.lines("run_books")[-1]
    said = host.run("recorderd", "archive", DATA, "--to", f"{HOME}/archive", "--remove", "--json")
    states = {line["record"].removesuffix(".jsonl"): line["state"] for line in map(json.loads, said.splitlines())}
    assert states == dict.fromkeys(CLOSED, "removed") | dict.fromkeys(OPEN, "open") | {"unvouched": "awaiting"}
    assert dict(members(host.path(f"{HOME}/archive"))) | stored(host) == before
    host.run("recorderd", "verify", f"{HOME}/archive", *PINS, "--strict", "--min-witnesses", 2)
    host.daemon()
    host.record("run_books", "SessionStart")
    assert host.lines("run_books~2")[0]["labels"]["recorderd.follows_head"] == last["hash"]


def test_a_changed_record_fails(host):
    record = host.path(f"{DATA}/records/closed.jsonl")
    record.write_bytes(record.read_bytes().replace(b"README.md", b"README.me"))
    assert host.verify("closed", "--strict", status=1)["first_failure"]["gate"] == "ENTRY_HASH"


@pytest.mark.parametrize(("session", "ml_dsa"), [("open", False), ("open-ml-dsa", True)])
def test_an_open_record_goes_on_under_the_keys_that_began_it(host, session, ml_dsa):
    before = stored(host)
    host.authority()
    host.witness("sqlite")
    host.daemon("sqlite")
    host.record(session, *read("notes.txt", "call_2"), "SessionEnd")

    assert host.events(session)[OPEN[session] :] == ["PreToolUse", "PostToolUse", "SessionEnd", "Seal"]
    wait_for(lambda: vouched(host, session) == [OPEN[session] + 4] * 2)
    verdict = host.verify(session, "--require-end", "--admission", POLICY)
    assert verdict["gates"]["PQ_SIGNATURE"] == ("PASS" if ml_dsa else "NONE")
    after = stored(host)
    assert after.keys() == before.keys()
    assert all(after[name].startswith(before[name]) for name in before if name != "torn.jsonl")


def test_a_closed_session_resumes_in_a_successor_under_the_rotated_key(host):
    before, head = stored(host)["closed.jsonl"], host.lines("closed")[-1]["hash"]
    host.authority()
    host.witness("sqlite")
    stop = host.daemon("sqlite")
    host.record("closed", "SessionStart", "SessionEnd")
    stop()

    first = host.lines("closed~2")[0]
    assert (first["labels"]["recorderd.successor"], first["labels"]["recorderd.follows_head"]) == ("keys", head)
    verdict = host.verify("closed~2", "--strict", "--max-lag", 120, "--require-pq")
    assert verdict["summary"]["public_key"] == host.verify("resumed~2")["summary"]["public_key"]
    assert stored(host)["closed.jsonl"] == before


def test_a_session_with_a_successor_resumes_in_that_successor(host):
    before = stored(host)
    host.daemon()
    host.record("resumed", "SessionStart", "SessionEnd")

    assert host.events("resumed~2")[CLOSED["resumed~2"] :] == ["SessionStart", "SessionEnd", "Seal"]
    assert host.verify("resumed~2", "--require-end", "--require-pq")["ok"]
    assert stored(host)["resumed.jsonl"] == before["resumed.jsonl"]


def test_a_closed_record_that_was_moved_away_is_not_begun_again(host):
    for path in host.path(f"{DATA}/records").glob("closed.*"):
        path.unlink()
    before = stored(host)
    host.daemon()
    host.record("closed", "SessionStart")

    [name] = stored(host).keys() - before.keys()
    assert host.lines(name.removesuffix(".jsonl"))[0]["labels"]["recorderd.successor"] == "moved"


def test_another_rotation_extends_the_succession_from_the_first_key(host):
    host.run("recorderd", "keys", "rotate")
    host.authority()
    host.witness("sqlite")
    stop = host.daemon("sqlite")
    host.record("new", "SessionStart", "SessionEnd")
    stop()

    verdicts = [host.verify(name, "--strict", "--max-lag", 120) for name in ("closed", "resumed~2", "new")]
    assert len({verdict["summary"]["public_key"] for verdict in verdicts}) == 3


def test_records_marked_as_unvouched_are_vouched_for_without_a_new_event(host):
    assert vouched(host, "torn") == vouched(host, "unvouched") == [3, 3]
    host.authority()
    host.witness("sqlite")
    host.daemon("sqlite")

    wait_for(lambda: vouched(host, "unvouched") == [5, 5])
    wait_for(lambda: vouched(host, "torn")[0] >= OPEN["torn"])  # an open record's next token comes with its next seal
    assert host.verify("unvouched", "--require-end")["ok"]
    assert host.verify("torn")["ok"]


def test_a_torn_tail_is_set_aside_and_its_record_goes_on(host):
    whole, _, tail = stored(host)["torn.jsonl"].rpartition(b"\n")
    assert host.verify("torn")["unfinished_bytes"] == len(tail) == 100
    host.daemon()
    host.record("torn", "SessionEnd")

    assert host.events("torn")[OPEN["torn"] :] == ["recorderd.TornTail", "SessionEnd", "Seal"]
    assert stored(host)["torn.jsonl"].startswith(whole)
    assert [path.read_bytes() for path in host.path(f"{DATA}/torn").rglob("*") if path.is_file()] == [tail]
    assert host.verify("torn", "--require-end")["summary"]["torn_tails"] == 1


def test_the_spool_and_its_losses_are_delivered_once(host):
    host.daemon()
    for _ in range(2):  # the second time is as after a crash between delivering and dropping
        host.unpack("spool")
        host.record("spooled", "Notification")

    # The spool begins with the SessionStart that the record holds already.
    events = [event for event in host.events("spooled")[2:] if event != "Notification"]
    assert events == ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "recorderd.Lost"]
    assert all("recorderd.late" in line["labels"] for line in host.lines("spooled")[4:7])
    assert host.verify("spooled")["summary"]["lost_events"] == 1
    assert not list(host.path(DATA).glob("hook-*/*.jsonl"))


@pytest.mark.parametrize("goes_on", [False, True])
def test_an_open_sandbox_is_restored_and_closes_with_its_spool(host, goes_on):
    host.daemon()
    sandbox = host.json("sandbox", "ls")
    assert (sandbox["name"], sandbox["labels"]) == ("job-7", {"tenant": "acme"})
    if goes_on:
        host.record("boxed", prompt("Read the source."), env=in_sandbox(sandbox))

    [record] = host.json("sandbox", "close", "job-7", status=None)["records"]
    assert record["ok"]
    assert not host.path(sandbox["hook_dir"]).exists()
    added = [*["UserPromptSubmit"] * goes_on, "PreToolUse", "PostToolUse", "SessionEnd", "Seal"]
    assert host.events("boxed")[OPEN["boxed"] :] == added
    summary = host.verify("boxed", "--require-end", "--admission", f"{HOME}/narrow.json", status=3)["summary"]
    assert [call["use_id"] for call in summary["outside_admission"]] == ["call_2"]
    assert [closing["by"] for closing in summary["closed_by"]] == ["sandbox"]

    # The sandbox's fingerprint key is the one from before, and outlives it.
    host.path(f"{HOME}/value").write_text('"Read the source."')
    for line in host.lines("boxed"):
        if line["event"] == "UserPromptSubmit":
            reveal = "recorderd", "reveal", "boxed", "--seq", line["seq"], "--field", "prompt"
            host.run(*reveal, "--value", f"{HOME}/value")
