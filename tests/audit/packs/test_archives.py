"""A folder of packs is checked as one folder."""

import copy
import csv
import io
import json
import zipfile

import pytest

from recorderd.audit import check_record, check_records, read_lines
from recorderd_format import key_json, names
from recorderd_format.errors import BadData
from recorderd_format.lines import parse_time
from recorderd_format.successions import RecorderIdentity
from tests.audit.packs.support import OTHER, archived, objects_of, observed_run, packed, successor_of
from tests.support.forger import FINGERPRINT_KEY, POLICY, RECORDER, Forger


@pytest.fixture
def archive(folder):
    return folder / "archive"


@pytest.fixture
def totals(cli):
    def run(*named):
        last = objects_of(cli("verify", *named, "--json"))[-1]
        return {**last, **last["totals"]}

    return run


def test_a_boundary_record_is_joined_across_packs_and_loose_files(archive, totals, cli, verify):
    agent, boundary = observed_run()
    member = archived(archive, agent) / "s1.jsonl"
    assert totals(archive)["gaps"] == 1
    loose = boundary.save(archive / "loose")
    assert (totals(archive)["intact"], totals(archive)["observations_outside"]) == (2, 1)
    loose.unlink()
    archived(archive, boundary)
    assert (totals(archive)["intact"], totals(archive)["observations_outside"]) == (2, 1)
    assert verify(member)["boundary"]["observations_outside"] == check_record(member).observed_outside == 1
    assert "OUTSIDE" in cli("show", "s1", "--dir", archive).stdout


def test_a_boundary_record_that_goes_on_under_a_new_key_is_joined(archive, totals):
    agent, boundary = observed_run()
    boundary.raws, boundary._head = boundary.raws[:-2], boundary.line(-3)["hash"]
    opening = boundary.successor().line(0)["labels"]
    later = type(boundary)("b1~2", key=OTHER, kinds=(), labels=opening, at_ms=boundary.at_ms).end()
    archived(archive, agent, boundary), archived(archive, later)
    assert totals(archive, "--require-end")["intact"] == 3


def test_a_successor_holds_its_predecessor_in_another_pack_to_its_head(folder, totals):
    first = Forger().call().add(names.SEAL)
    short = copy.deepcopy(first).close()
    later = successor_of(first.call().close())
    for name, earlier in (("whole", first), ("cut", short)):
        archived(folder / name, later), archived(folder / name, earlier)
    assert totals(folder / "whole")["ok"] and "began" not in str(totals(folder / "whole")["not_checked"])
    assert len(totals(folder / "cut")["forks"]) == 1
    assert len(totals(later.save(folder / "live").parent, next(folder.glob("cut/*/*01Z*")))["forks"]) == 1


def test_a_predecessor_under_a_rotated_key_is_held_to_its_head_and_a_strangers_record_is_not(folder, totals, cli):
    first = Forger().call().add(names.SEAL)
    short = copy.deepcopy(first).close()
    between = first.behind_rotation("between")
    last = between.behind_rotation("last")
    later = successor_of(first.call().close(), key=last.key)
    keys = key_json.encode(RecorderIdentity(last.key.public_key), [between.succession, last.succession])
    for name, earlier in (("whole", first), ("cut", short), ("stranger", Forger(key=OTHER).close())):
        archived(folder / name, earlier), archived(folder / name, later, key_json=keys)
        assert totals(folder / name)["ok"] is (name != "cut")
        assert cli("ls", folder / name).exit_code == (name == "cut")
    assert "began" in str(totals(folder / "stranger")["not_checked"])

    live = later.save(folder / "data/records").parent
    (folder / "data/keys").mkdir(), (folder / "data/keys/key.json").write_bytes(keys)
    assert len(totals(live, folder / "cut" / RECORDER.key_id)["forks"]) == 1

    beside = archived(folder / "unsigned", later)  # a key that was lost signs over to none
    beside.with_name(f"19990101T000000Z-{'0' * 16}.zip").write_bytes(packed(short))
    assert len(totals(folder / "unsigned")["forks"]) == 1


def test_copies_are_one_session_unless_they_diverge(archive, totals, cli):
    start = Forger().call().witnessed()
    whole, other = copy.deepcopy(start).call().close(), copy.deepcopy(start).close()
    archived(archive, start), archived(archive, whole), archived(archive, whole), whole.save(archive)
    found = totals(archive)
    assert (found["ok"], found["records"], found["lines"], found["calls"]) == (True, 1, 8, 2)
    assert json.loads(cli("show", "s1", "--dir", archive, "--json").stdout)["entries"] == 8
    assert all(totals(pack)["records"] == 1 for pack in archive.glob("*/*.zip"))
    diverging = archived(archive, other)
    assert totals(archive)["forks"][0][0] == f"{diverging}/s1.jsonl"
    assert "2 records have the session s1" in cli("show", "s1", "--dir", archive).stderr


def test_a_longer_copy_does_not_hide_the_statements_of_a_shorter(archive, totals):
    start = Forger().call()
    archived(archive, copy.deepcopy(start).work())
    archived(archive, start.witnessed(counts=[2], head="0" * 64))
    assert totals(archive)["contradictions"] == 1


def test_neither_a_manifest_nor_a_key_in_a_pack_decides_anything(archive, totals, cli):
    forged = Forger(key=OTHER).work()
    key = json.dumps({"public_key": OTHER.public_key}).encode()
    archived(archive, forged, manifest_json=b'{"records": [{"file": "gone.jsonl"}], "ok": true', key_json=key)
    assert totals(archive)["ok"] and not totals(archive)["passed_over"]
    assert "no pin" in cli("verify", archive).stdout
    assert totals(archive, "--key", RECORDER.public_key)["contradictions"] == 1
    archived(archive, Forger("s2").work(), manifest_json=b"".join(Forger("hidden").work().raws[:-1]) + b"{}\n")
    assert totals(archive)["unreadable"] == 1


@pytest.fixture
def two_hosts(archive):
    """Both use the ids `s1` and `b1`, and part them from each other. Only the second resumed `r1`."""
    for key in (RECORDER, OTHER):
        agent, boundary = observed_run(key=key)
        resumed = Forger("r1", key=key, policy={**POLICY, "labels": {"host": f"={key.key_id}"}}).work()
        archived(archive, agent, resumed), archived(archive, boundary)
    archived(archive, successor_of(resumed))
    return archive


def test_equal_ids_of_two_recorders_stay_apart(two_hosts, totals, cli):
    found = totals(two_hosts)
    assert (found["intact"], found["observations"], found["forks"]) == (7, 4, [])
    refused = cli("show", "r1", "--dir", two_hosts)
    assert refused.exit_code == 2 and RECORDER.key_id in refused.stderr and OTHER.key_id in refused.stderr
    for key, sessions in ((RECORDER, ["r1"]), (OTHER, ["r1", "r1~2"])):
        done = cli("verify", "r1", "--dir", two_hosts, "--key", key.public_key, "--json")
        assert [verdict["summary"]["session"] for verdict in objects_of(done)] == sessions and done.exit_code == 0
    assert cli("show", "s1", "--dir", two_hosts, "--key", OTHER.public_key).exit_code == 0
    rows = list(csv.DictReader(io.StringIO(cli("export", two_hosts, "--format", "csv").stdout)))
    assert sum(row["tool"] == "boundary.read" for row in rows) == 4
    hosts = {(row["recorder"], row["recorder_host"]) for row in rows if row["session"] == "r1"}
    assert hosts == {(key.key_id, f"'={key.key_id}") for key in (RECORDER, OTHER)}


def test_another_recorders_boundary_record_does_not_stand_in_for_a_missing_one(two_hosts, cli):
    next(two_hosts.glob(f"{RECORDER.key_id}/*01Z*")).unlink()
    *verdicts, _ = objects_of(cli("verify", two_hosts, "--json"))
    (failed,) = (verdict for verdict in verdicts if not verdict["ok"])
    assert f"{RECORDER.key_id}/" in failed["file"] and failed["first_failure"]["gate"] == "BOUNDARY"


@pytest.mark.parametrize("name", ["out", "out.zip"])
def test_an_export_gives_each_recorder_a_folder_if_they_share_an_id(name, two_hosts, folder, totals, cli):
    assert cli("export", two_hosts, "-o", folder / name).exit_code == 0
    *verdicts, last = objects_of(cli("verify", folder / name, "--json"))
    assert last["totals"] == totals(two_hosts)["totals"] and not last["passed_over"]
    assert f"{folder}/{name}/{OTHER.key_id}/r1~2.jsonl" in [verdict["file"] for verdict in verdicts]
    assert cli("export", two_hosts, "-o", folder / name).exit_code == 2
    assert sorted(path.name for path in folder.iterdir()) == ["archive", name]


def test_export_takes_the_filters_of_ls(archive, folder, cli):
    january, february = (parse_time(f"2027-0{month}-10T12:00:00Z") for month in (1, 2))
    acme = {**POLICY, "labels": {"tenant": "acme"}}
    archived(archive, Forger("a", at_ms=january, policy=acme).work(), Forger("b", at_ms=january).work().witnessed())
    archived(archive, Forger("c", at_ms=february, policy=acme).work(), *observed_run(at_ms=february))

    def exported(*filters, status=0):
        (pack := folder / "out.zip").unlink(missing_ok=True)
        assert cli("export", archive, "-o", pack, *filters).exit_code == status
        with zipfile.ZipFile(pack) as opened:
            return {name.removesuffix(".jsonl") for name in opened.namelist() if name.endswith(".jsonl")}

    assert exported("--until", "2027-01-31") == {"a", "b", "b.witness"}
    assert exported("--label", "tenant=acme", "--since", "2027-02-01") == {"c"}
    assert exported("--outside") == {"s1", "boundary~of-b1"}
    assert cli("export", archive, "--format", "csv", "--label", "tenant").stdout.count("\n") == 7
    assert "fits" in cli("export", archive, "-o", folder / "none", "--tool", "Curl").stderr
    edited = Forger("d", policy=acme).work()
    edited.raws[1] = edited.raws[1].replace(b"acme", b"nope")
    archived(archive, edited)
    assert exported("--label", "tenant=acme", status=1) == {"a", "c"}


def test_the_other_commands_read_an_archive(archive, folder, cli):
    member = archived(archive, Forger("a1").work()) / "a1.jsonl"
    archived(archive, *observed_run())
    (folder / "key").write_text(FINGERPRINT_KEY.hex())
    (folder / "value").write_text('"Fix the bug."')
    value = "--seq", 3, "--value", folder / "value", "--fingerprint-key", folder / "key"
    assert cli("reveal", "a", "--dir", archive, *value, "-o", folder / "d.json").exit_code == 0
    assert "MATCH" in cli("reveal", member, "--check", folder / "d.json").stdout
    assert "Fix the bug." in cli("show", "a1", "--dir", member.parent, "--disclosure", folder / "d.json").stdout
    assert cli("report", archive, "-o", folder / "r.html").exit_code == 0
    assert "/home/dev/.ssh/id" in (folder / "r.html").read_text()
    assert {row["session"] for row in objects_of(cli("ls", archive, "--json"))} == {"a1", "s1"}
    assert "--follow" in cli("show", member, "--follow").stderr
    assert "has no member" in cli("show", member.with_name("no.jsonl")).stderr
    assert len(list(read_lines(member))) == 13
    assert [verdict.exit_code for verdict in check_records(archive)] == [0, 3, 3]
    assert "archive` writes to a store" in cli("export", archive, "-o", "s3://bucket/x.zip").stderr
    (archive / "holiday.zip").write_bytes(b"")
    assert cli("show", "s1", "--dir", archive).exit_code == 0
    member.parent.write_bytes(b"")
    with pytest.raises(BadData, match="no ZIP file"):
        list(check_records(archive))
    assert "no ZIP file" in cli("show", "s1", "--dir", archive).stderr


def test_a_damaged_member_accuses_no_record_of_its_run(archive, totals):
    agent, boundary = observed_run()
    archived(archive, boundary)
    pack = archived(archive, agent)
    data = pack.read_bytes()
    pack.write_bytes(data[:200] + b"!!" + data[202:])
    found = totals(archive)
    assert (found["ok"], found["contradictions"]) == (False, 0)
