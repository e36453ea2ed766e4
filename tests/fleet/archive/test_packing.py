"""Which records go into packs, and when they leave the data folder."""

import json
import os
import shutil
import subprocess
import zipfile

import pytest

from recorderd.datadir.keys import Keyring
from recorderd.datadir.layout import DataFolder
from recorderd.fleet.archive import packing
from recorderd_durable.lock import Lock
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_format.lines import format_time, now_ms
from tests.fleet.archive.archiving import archive, command, contents, members, packs, traces
from tests.support import RECORDERD, need, recorderd, run
from tests.support.forger import BoundaryForger, Forger


@pytest.fixture
def data(folder):
    for name in "abc":
        Forger(name).work().witnessed().save(folder / "data/records")
    return folder / "data"


@pytest.fixture
def to(folder):
    return folder / "archive"


def test_a_second_run_adds_only_what_is_new_and_a_later_one_removes_it_all(data, to):
    Forger("live").save(data / "records")
    said = recorderd("archive", data, "--to", to).stdout
    [first] = packs(to)
    assert said == f"{first}: 3 records\nPacked 3 records\n  1 left: not closed\n"
    assert first.stat().st_mode & 0o007 == first.parent.stat().st_mode & 0o007 == 0
    written = first.read_bytes()
    assert archive(data, f"{to}/../archive/")["a.jsonl"] == "packed" and packs(to) == [first]

    Forger("live").close().save(data / "records")
    whole = contents(data / "records")
    assert set(command(data, to, "--remove").values()) == {"removed"}
    assert (members(to), first.read_bytes(), traces(data)) == (sorted(whole.items()), written, [])
    assert archive(data, to, remove=True) == {} and len(packs(to)) == 2
    with zipfile.ZipFile(first) as pack:
        listed = json.loads(pack.read("manifest.json"))["records"]
    assert [(each["session"], each["head"]) for each in listed] == [
        (name, json.loads(whole[f"{name}.jsonl"].splitlines()[-1])["hash"]) for name in "abc"
    ]


def test_each_destination_gets_every_record(data, folder):
    for name in ("one", "two"):
        archive(data, folder / name)
    assert members(folder / "one") == members(folder / "two") == sorted(contents(data / "records").items())


def test_before_takes_a_day_a_time_or_an_age(folder, to):
    day, now = 86_400_000, now_ms()
    for name, days in (("old", 10), ("new", 1)):
        Forger(name, at_ms=now - days * day).close().save(folder / "data/records")
    for before in (format_time(now - day)[:10], format_time(now - 2 * day), " 7D"):
        assert command(folder / "data", to, "--before", before) == {"old.jsonl": "packed", "new.jsonl": "later"}
    assert "--before is no time" in recorderd("archive", folder / "data", "--to", to, "--before", "May").stderr


@pytest.mark.parametrize("suffix", [".jsonl", ".witness.jsonl"])
@pytest.mark.parametrize("packed_first", [False, True])
def test_a_damaged_record_is_never_packed_or_removed(data, to, suffix, packed_first):
    path = data / f"records/b{suffix}"
    if packed_first:
        archive(data, to)
    path.write_bytes(damaged := path.read_bytes().replace(b'sig"', b'sign"', 1))
    for _ in range(2):
        assert archive(data, to, remove=True)["b.jsonl"] == "damaged"
    assert sorted(contents(data / "records")) == ["b.jsonl", "b.witness.jsonl"] and path.read_bytes() == damaged
    assert damaged not in dict(members(to)).values()


def test_an_edit_of_the_same_size_after_packing_keeps_the_record(data, to):
    archive(data, to)
    (path := data / "records/b.jsonl").write_bytes(path.read_bytes().replace(b"Read", b"Edit", 1))
    done = recorderd("archive", data, "--to", to, "--remove")
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "b.jsonl: it has changed since it was packed")
    assert archive(data, to, remove=True) == {"b.jsonl": "damaged"}


def test_files_that_are_no_records_stop_no_other(data, to):
    records = data / "records"
    (records / "folder.jsonl").mkdir(), os.mkfifo(records / "pipe.jsonl"), (records / "empty.jsonl").touch()
    (records / "link.jsonl").symlink_to("/etc/passwd")
    (records / "fake.jsonl").write_text('{"event": "SessionEnd"}\n{"event": "Seal"}\n')
    for options in ({"before_ms": 0}, {"remove": True}):
        states = archive(data, to, **options)
        assert [states[f"{name}.jsonl"] for name in ("folder", "link", "fake", "pipe", "empty")] == (
            ["damaged"] * 3 + ["open"] * 2
        )
    assert states["a.jsonl"] == "removed" and len(members(to)) == 6


@pytest.mark.parametrize("harm", ["deleted", "changed", "cut short"])
def test_nothing_is_removed_for_a_pack_that_is_no_longer_what_was_sent(data, to, harm):
    whole = contents(data / "records")
    archive(data, to)
    [pack] = packs(to)
    sent = pack.read_bytes()
    if harm != "deleted":
        pack.write_bytes(sent[:-1] if harm == "cut short" else sent[:-40] + b"x" + sent[-39:])
        assert set(command(data, to, "--remove", status=1).values()) == {"unconfirmed"}
        assert contents(data / "records") == whole
    pack.unlink()
    assert set(archive(data, to, remove=True).values()) == {"removed"}
    assert members(to) == sorted(whole.items())


def test_a_record_that_grows_while_it_is_packed_is_left_out(data, to, monkeypatch):
    def growing(*args):
        monkeypatch.undo()
        with (data / "records/b.jsonl").open("ab") as record:
            record.write(b'{"half a line')
        packing.write_pack(*args)

    monkeypatch.setattr(packing, "write_pack", growing)
    assert archive(data, to, remove=True) == {"a.jsonl": "removed", "b.jsonl": "recent", "c.jsonl": "removed"}
    assert "b.jsonl" not in dict(members(to))


def test_a_boundary_record_and_its_sessions_go_together_and_packs_are_bounded(data, to, monkeypatch):
    monkeypatch.setattr(limits, "PACKED_RECORDS", 4)
    boundary = BoundaryForger()
    agents = [boundary.begin(name).close() for name in ("s1", "s2")]
    for forger in (*agents, boundary):
        forger.save(data / "records")
    linked = ["boundary~of-b1.jsonl", "s1.jsonl", "s2.jsonl"]
    assert [*map(archive(data, to, before_ms=2**50).get, linked)] == ["open", "linked", "linked"]
    shutil.rmtree(to)
    boundary.end(*agents).save(data / "records")
    assert set(archive(data, to, remove=True).values()) == {"removed"}
    listed = [[name for name in zipfile.ZipFile(pack).namelist() if name.endswith("l")] for pack in packs(to)]
    assert len(listed) == 2 and any(set(linked) <= set(names) for names in listed)

    monkeypatch.setattr(limits, "PACKED_BYTES", 1)
    shutil.rmtree(to)
    for forger in (*agents, boundary):
        forger.save(data / "records")
    archive(data, to, remove=True)
    assert len(packs(to)) == 3
    checked = recorderd("verify", to)
    assert checked.returncode == 0, checked.stdout


def test_a_pack_has_each_public_key_and_the_successions_and_no_secret(folder, to):
    keyring = Keyring(data := DataFolder(folder / "data"))
    old = keyring.current().key
    Forger("old", key=old).close().save(data.records)
    Forger("new", key=keyring.rotate().key).close().save(data.records)
    archive(data.root, to)
    with zipfile.ZipFile(*packs(to)) as pack:
        pack.extractall(out := folder / "unpacked")
    assert sorted(os.listdir(out)) == [f"key-{old.key_id}.json", "key.json", "manifest.json", "new.jsonl", "old.jsonl"]
    pins = "--key", out / f"key-{old.key_id}.json", "--follow-successions", out / "key.json"
    assert recorderd("verify", to, *pins).returncode == 0


def test_a_second_archiver_waits_for_the_first(data, to, processes):
    whole = contents(data / "records")
    archive(data, to, before_ms=0)
    with Lock(data / "ledger/.lock"):
        words = RECORDERD, "archive", data, "--to", to, "--remove"
        both = [processes.start(*words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in "12"]
        assert all("waiting for another" in each.stderr.readline() for each in both)
    assert [each.wait(60) for each in both] == [0, 0]
    assert members(to) == sorted(whole.items())


def test_a_wrong_folder_or_destination_is_refused_with_its_cause(data, to):
    whole = contents(data / "records")
    (file := data.parent / "file").touch()
    for source, destination, cause in [
        (data / "records", to, "has no records/"),
        (data, data / "records/old", "among the records"),
        (data, file, "is a file"),
        (data, "ftp://127.0.0.1/x", "no kind of store"),
        (data, "", "the path is empty"),
    ]:
        done = recorderd("archive", source, "--to", destination)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    (data / "ledger").mkdir()
    (data / "ledger/archived.db").write_text("junk" * 100)
    assert "restore it from a backup" in recorderd("archive", data, "--to", to, "--remove").stderr
    assert contents(data / "records") == whole


def test_root_is_told_to_be_the_daemons_user(data, to):
    need(root=True)
    run("chown", "-R", "12345", data)
    assert "belongs to uid 12345" in recorderd("archive", data, "--to", to).stderr
    assert not (data / "ledger").exists()


@pytest.mark.parametrize("mistyped", ["s3:/records", "S3:records"])
def test_a_mistyped_url_is_not_taken_for_a_folder(folder, monkeypatch, mistyped):
    record = Forger().close().save(folder / "data/records")
    monkeypatch.chdir(folder)
    with pytest.raises(BadData, match="is no URL"):
        archive(folder / "data", mistyped, remove=True)
    assert record.exists()
