"""The index gives what a check of every record would, whatever happens to the files or to the cache."""

import json
import os
import random
import resource
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from recorderd.audit import Demands, check_record
from recorderd.audit.packs.layout import pack_name, write_pack
from recorderd.audit.verify.storage import contents
from recorderd.cli.main import main
from recorderd.fleet.index import cache, places, stamps, update
from recorderd.fleet.index.filters import SessionFilter
from recorderd.fleet.index.index import Index
from recorderd.fleet.index.schema import packed_steps, unpacked_steps
from recorderd_durable.lock import Lock
from recorderd_format import limits, names
from recorderd_format.lines import parse_time
from recorderd_tsa.authority import Authority
from tests.audit.packs.support import packed
from tests.audit.support import HOSTILE, SECRET, observed_day, tamper
from tests.support import RECORDERD, recorderd
from tests.support.forger import POLICY, RECORDER, WITNESS, BoundaryForger, Forger, key_of

MONDAY = parse_time("2027-01-04T12:00:00Z")


@pytest.fixture(autouse=True)
def cached(folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    return folder / "cache/recorderd"


@pytest.fixture
def records(folder):
    Forger("a", at_ms=MONDAY).work().witnessed().save(folder / "records")
    labelled = {**POLICY, "labels": {"host": "node-7"}}
    Forger("b", at_ms=MONDAY + 86_400_000, policy=labelled).call("Curl", hosts=["x.test"]).save(folder / "records")
    observed_day(folder / "records")
    return folder / "records"


def settle():
    """A file that changed within the last tick of the clock is not trusted to stay as it is."""
    time.sleep(0.03)


def cli(*args):
    return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


def intact(records, *flags):
    """By session, from `ls`, whose exit status must agree with `verify`'s."""
    settle()
    done = cli("ls", records, "--json", *flags)
    assert done.exit_code == (cli("verify", records, *flags).exit_code == 1), done.output
    return {row["session"]: row["intact"] for row in map(json.loads, done.stdout.splitlines())}


def checks(records):
    """How many records an update of the index has to look at."""
    counts = [0]
    settle()
    Index(str(records), Demands()).read(
        lambda _: None, lambda results, count, work: (work == "Indexing" and counts.append(count)) or results
    )
    return counts[-1]


def pack(archive, number, *files):
    path = archive / pack_name(RECORDER.key_id, MONDAY + number * 1000, f"{number:016x}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        write_pack(file, [(file.name, file) for file in files])
    return path


def test_only_what_is_new_or_changed_is_checked_however_the_folder_is_spelled(records, monkeypatch):
    assert [checks(records), checks(records)] == [4, 0]
    Forger("c").work().save(records / "deeper")
    assert checks(records) == 1
    (records / "a.witness.jsonl").unlink()
    (records / "b.jsonl").unlink()
    assert checks(records) == 1
    monkeypatch.chdir(records.parent)
    assert checks("./records/") == 0
    rows = [json.loads(line) for line in cli("ls", "records", "--json").stdout.splitlines()]
    assert sorted(row["file"] for row in rows) == ["records/a.jsonl", "records/deeper/c.jsonl", "records/s1.jsonl"]


@pytest.mark.parametrize(
    ("file", "old", "new", "session"),
    [
        ("a.jsonl", b'"Read"', b'"Reed"', "a"),
        ("a.witness.jsonl", b'"count": 3', b'"count": 4', "a"),
        ("boundary~of-b1.jsonl", b"evil.test", b"nice.test", "s1"),
        ("boundary~of-b1.witness.jsonl", b'"count": 3', b'"count": 4', "s1"),
    ],
)
def test_an_edit_that_keeps_size_and_mtime_is_never_listed_as_intact(records, file, old, new, session):
    assert intact(records) == {"a": True, "b": True, "s1": True}
    before, honest = (path := records / file).stat(), path.read_bytes()
    path.write_bytes(honest.replace(old, new, 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert intact(records) == {"a": True, "b": True, "s1": True, session: False}
    path.write_bytes(honest)
    assert all(intact(records).values())


def test_a_file_that_changed_just_now_is_checked_again_since_a_second_change_might_leave_no_trace(records, monkeypatch):
    changed = max(file.stat().st_ctime_ns for file in records.iterdir())
    with monkeypatch.context() as frozen:
        frozen.setattr(time, "time_ns", lambda: changed)
        checks(records)
    assert [checks(records) > 0, checks(records)] == [True, 0]


def test_a_runs_verdicts_follow_its_files_as_they_go_and_come(folder):
    boundary, records = BoundaryForger(), folder / "records"
    one, two = boundary.begin("one").close(), boundary.begin("two").close()
    later = boundary.successor().end(one, two)
    files = [forger.save(records) for forger in (one, two, boundary, later)]
    for file in files[1:]:
        assert intact(records) == {"one": True, "two": True}
        file.rename(folder / "away")
        assert intact(records)["one"] is False
        (folder / "away").rename(file)


def test_other_pins_demands_roots_or_code_give_other_verdicts(folder, cached, monkeypatch):
    authority, records, key, roots = (
        Authority(folder / "tsa"),
        folder / "records",
        folder / "key.json",
        folder / "roots",
    )
    Forger("a").work().witnessed().stamped(authority).save(records)
    key.write_text(json.dumps({"public_key": RECORDER.public_key}))
    shutil.copy(authority.root_pem, roots)
    strict = "--strict", "--key", key, "--witness-key", WITNESS.public_key, "--ca-file", roots
    assert intact(records, *strict) == intact(records) == {"a": True}
    assert intact(records, "--min-witnesses", 2) == {"a": False}
    shutil.copy(Authority(folder / "other").root_pem, roots)
    assert intact(records, *strict) == {"a": False}
    shutil.copy(authority.root_pem, roots)
    key.write_text(json.dumps({"public_key": key_of("other").public_key}))
    assert intact(records, *strict) == {"a": False}

    assert checks(records) == 0
    monkeypatch.setattr(cache, "__version__", "99")
    assert checks(records) == 1
    assert {path.stat().st_mode & 0o77 for path in (cached, *cached.iterdir())} == {0}


def test_what_a_folder_lacks_or_contradicts_is_said_from_the_index_too(records):
    first = Forger("c").work()
    follows = {names.FOLLOWS: "c", names.FOLLOWS_COUNT: 13, names.FOLLOWS_HEAD: first.line(12)["hash"]}
    first.save(records), Forger("c~2", labels=follows).close().save(records)
    assert all(intact(records).values())
    first.rebuilt(lambda lines: lines.pop(3)).save(records)
    Forger("a", at_ms=MONDAY).close().save(records / "copy")
    (records / "s1.jsonl").rename(records / "s1.gz")
    (records / "key.json").write_text("{}")
    settle()
    cold, warm = cli("ls", records), cli("ls", records)
    assert (cold.exit_code, cold.output) == (1, warm.output)
    problems = [
        line for line in cli("verify", records).output.splitlines() if line.startswith(("FAILED", "MISS", "NOT"))
    ]
    assert len(problems) == 5 and set(problems[:-1]) <= set(warm.stderr.splitlines())
    assert "key.json lies beside" in warm.stderr


def test_an_archives_packs_are_read_once_and_joined(records, folder):
    archive, run = folder / "archive", sorted(records.glob("boundary*"))
    pack(archive, 1, *records.glob("[as]*"))
    assert intact(archive) == {"a": True, "s1": False}
    pack(archive, 2, *run)
    assert [checks(archive), checks(archive)] == [2, 0]
    assert intact(archive) == {"a": True, "s1": True}
    assert "s1" in cli("ls", archive, "--path", SECRET).stdout

    resumed = Forger("c").close()
    pack(archive, 3, resumed.save(folder))
    settle(), cli("ls", archive)
    longer = pack(archive, 4, resumed.call().close().save(folder))
    assert [json.loads(row)["calls"] for row in cli("ls", archive, "--json").stdout.splitlines() if '"c"' in row] == [1]
    longer.write_bytes(longer.read_bytes()[:-5])
    assert intact(archive) == {"a": True, "s1": True, "c": True}
    assert "is refused" in cli("ls", archive).stderr


@pytest.mark.parametrize("harm", ["garbage", "cut", "edited", "a folder", "a file", "others' folder", "held"])
def test_a_cache_that_cannot_be_trusted_or_used_gives_the_right_answer(records, cached, harm, monkeypatch):
    tamper(records / "a.jsonl")
    right = intact(records)
    (database,) = cached.glob("*.sqlite")
    if harm in ("garbage", "cut"):
        database.write_bytes(database.read_bytes()[: 4096 * 3] + b"\xff" * 99_999 * (harm == "garbage"))
        database.with_suffix(".lock").write_text("in use")  # as after a kill, so that SQLite has to notice
    elif harm in ("edited", "others' folder"):
        content = database.read_bytes()
        assert b'"intact":false' in content
        database.write_bytes(content.replace(b'"intact":false', b'"intact":true '))
        if harm != "edited":
            database.with_suffix(".lock").write_text("in use")
            cached.chmod(0o777)
    elif harm == "a folder":
        database.unlink(), database.mkdir()
    elif harm == "a file":
        shutil.rmtree(cached), cached.touch()
    else:
        monkeypatch.setattr(limits, "RECORD_INDEX_WAIT_SECONDS", 0.01)
        with Lock(database.with_suffix(".lock")):
            assert intact(records) == right
    assert intact(records) == right == {"a": False, "b": True, "s1": True}
    assert checks(records) == (4 if harm in ("a folder", "a file", "others' folder") else 0)


def test_two_at_once_and_one_on_a_full_disk_give_the_same_answer(records, cached):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    settle()
    full = recorderd("ls", records, preexec_fn=little_room, env={"PYTHONDONTWRITEBYTECODE": 1})
    both = [subprocess.Popen([RECORDERD, "ls", records], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [(one.communicate()[0], one.returncode) for one in both] == [(full.stdout, 0)] * 2
    assert (full.returncode, len(full.stdout.splitlines()), checks(records)) == (0, 4, 0)


@pytest.mark.parametrize("done", [0, 2, 3])
def test_a_kill_keeps_what_was_checked_and_no_stale_verdict(records, done, monkeypatch):
    def die_at(results, _, _work):
        for number, result in enumerate(results):
            if number == done:
                os.kill(os.getpid(), 9)
            yield result

    checks(records)
    tamper(records / "a.jsonl")
    for file in records.iterdir():
        file.touch()
    settle()
    monkeypatch.setattr(update, "_COMMIT_SECONDS", 0)
    if not (child := os.fork()):
        try:
            Index(str(records), Demands()).read(lambda _: None, die_at)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 9
    assert checks(records) == 4 - done
    assert intact(records) == {"a": False, "b": True, "s1": True}


def test_a_session_checked_before_an_interruption_still_misses_its_sibling(folder, monkeypatch):
    def only_the_first(results, _, _work):
        yield next(iter(results))
        raise KeyboardInterrupt

    boundary, records = BoundaryForger(), folder / "records"
    first, sibling = boundary.begin("a").close(), boundary.begin("z").close()
    first.save(records), sibling.save(records), boundary.end(first, sibling).save(records)
    settle()
    monkeypatch.setattr(update, "_COMMIT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        Index(str(records), Demands()).read(lambda _: None, only_the_first)
    (records / "z.jsonl").unlink()
    assert intact(records) == {"a": False}


def test_a_large_folders_stamps_are_the_same_from_any_number_of_processes(records, monkeypatch):
    (records / "nowhere").symlink_to("absent")
    alone = dict(stamps.FolderStamps(str(records)))
    for name, value in (("_CHUNK", 2), ("_WORTH_FORKING", 1), ("core_count", lambda: 3)):
        monkeypatch.setattr(stamps, name, value)
    assert dict(stamps.FolderStamps(str(records))) == alone
    assert alone == {path.name: stamps.stamp_of(str(path)) for path in records.iterdir()}


def test_a_look_at_only_the_changed_files_of_a_large_folder_finds_what_a_look_at_all_does(folder, monkeypatch):
    monkeypatch.setattr(stamps, "_CHUNK", 3)
    chance, records, whole = random.Random(1), folder / "records", []
    forgers = [Forger(f"s{number}", at_ms=MONDAY + number).close().witnessed(counts=[4]) for number in range(16)]
    for forger in forgers:
        forger.save(records)
    monkeypatch.setattr(places, "contents", lambda one: whole.append(one.name) or contents(one))

    def toggle(name, data):
        (records / name).unlink() if (records / name).exists() else (records / name).write_bytes(data)

    changes = [
        lambda one: one.save(records),
        lambda one: toggle(f"{one.session}.jsonl", one.raws[0]),
        lambda one: toggle(f"{one.session}.witness.jsonl", b"{}\n"),
        lambda one: toggle(f"{one.session}.witness", b"hello"),
        lambda one: toggle("misplaced", b"".join(Forger("m", at_ms=MONDAY - 1).raws)),
        lambda one: toggle("old.gz", b"\x1f\x8b"),
        lambda one: toggle(".draft-0123456789abcdef", one.raws[0]),
        lambda one: toggle(".hidden.jsonl", b"{}"),
        lambda one: toggle("pack.zip", packed(Forger("p", at_ms=MONDAY - 2))),
    ]
    settle(), cli("ls", records)
    for number, change in enumerate(changes * 2):
        change(chance.choice(forgers))
        number % 2 and settle()
        whole.clear()
        kept = cli("ls", records, "--json")
        assert whole == [], number
        with monkeypatch.context() as other:
            other.setenv("XDG_CACHE_HOME", str(folder / f"cache{number}"))
            fresh = cli("ls", records, "--json")
        assert (kept.exit_code, kept.stdout, kept.stderr) == (fresh.exit_code, fresh.stdout, fresh.stderr), number


def test_indexes_that_are_not_used_are_deleted(records, cached, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_INDEXES", 2)
    for witnesses in range(4):
        settle(), cli("ls", records, "--min-witnesses", witnesses)
    assert len(list(cached.iterdir())) == 4


@pytest.mark.parametrize(
    ("flags", "found"),
    [
        (["--host", "**.example.org"], ["plain"]),
        (["--host", "EXAMPLE.org", "--host", "none"], ["plain"]),
        (["--path", "**/ü b/*.py", "--tool", "ed?t"], ["odd"]),
        (["--path", "ü b/"], ["odd"]),
        (["--path", "x.py", "--tool", "Bash"], []),
        (["--path", "x.py", "--host", "example.org"], []),
        (["--label", f"note={HOSTILE}\ud800", "--label", "n=2"], ["odd"]),
        (["--label", "note", "--label", "n=3"], []),
    ],
)
def test_filters_find_text_that_is_spelled_otherwise_in_the_index(folder, flags, found):
    records = folder / os.fsdecode(b"not-utf8-\xff")
    Forger("plain").call("Bash", hosts=["example.org"]).call(paths=["x.py"]).call("Edit").save(records)
    Forger("odd", labels={"note": f"{HOSTILE}\ud800", "n": 2}).call("Edit", paths=["ü b/x.py"]).save(records)
    assert [json.loads(row)["session"] for row in cli("ls", records, "--json", *flags).stdout.splitlines()] == found


def test_ls_names_the_recorder_and_its_host(records):
    row = json.loads(cli("ls", records, "--json", "--label", "host").stdout)
    assert (row["recorder"], row["recorder_host"]) == (RECORDER.key_id, "node-7")
    assert f"{RECORDER.key_id}  host=node-7" in cli("ls", records).stdout


def test_sessions_can_be_sorted_paged_and_added_up_and_read_without_their_files(records, monkeypatch):
    long = Forger("long", at_ms=MONDAY + 5)
    for number in range(250):
        long.call(paths=[f"{number}.py"])
    long.close(labels={names.CLOSED_BY: "run"}).save(records)
    monkeypatch.chdir(records)
    index = Index(".", Demands())
    settle()

    def placed(view):
        return [(seq, one.recorded.observation.path) for seq, one in view.observations("./s1.jsonl", 4, 4)]

    assert index.read(placed) == [(4, "build.sh"), (4, SECRET)]
    monkeypatch.setattr("recorderd.audit.packs.storage.PackStorage.open", None)
    assert index.read(placed) == [(4, "build.sh"), (4, SECRET)]

    rows = index.read(lambda view: list(view.sessions(order="calls", descending=True, limit=2)))
    assert [(row["session"], row["steps"], row["ending"]) for row in rows] == [
        ("long", 254, "run"),
        ("a", 11, "runtime"),
    ]
    assert index.read(lambda view: [row["session"] for row in view.sessions(order="length", offset=3)]) == ["long"]
    steps = index.read(lambda view: list(view.steps(rows[0]["file"], 199, 2)))
    assert [(step.touched["paths"], step.result) for step in steps] == [([f"{n}.py"], "completed") for n in (197, 198)]
    assert index.read(lambda view: view.verdict(view.records_of("long")[0]["file"])).summary.asked == 250

    week = SessionFilter((MONDAY, MONDAY + 7 * 86_400_000), tools=["Read", "Curl"])
    assert [index.read(lambda view: view.sums(week))[0][name] for name in ("calls", "outside")] == [254, 1]
    assert index.read(lambda view: (view.count(week), view.totals().records)) == (3, 5)


def test_the_tests_cache_is_not_the_users(monkeypatch):
    monkeypatch.undo()
    assert not Path(cache.cache_folder()).is_relative_to(Path.home() / ".cache")


def test_tokens_are_kept_by_model(folder):
    for name in "ab":
        agent = (boundary := BoundaryForger(name, at_ms=MONDAY)).begin(name)
        boundary.add(names.SENSOR_STARTED, labels={names.SENSOR: "gateway", names.KINDS: names.MODELS})
        used = {names.MODEL: "a-model", names.PROVIDER: "anthropic", **dict.fromkeys(names.TOKENS.values(), 5)}
        boundary.add(names.MODEL_CALL, labels=used).save(folder / "records"), agent.save(folder / "records")
    rows = Index(str(folder / "records"), Demands()).read(lambda view: list(view.sessions()))
    assert [row["tokens"] for row in rows] == [{"a-model": dict.fromkeys(names.TOKENS, 5)}] * 2


@pytest.mark.parametrize("path", ["ü.py", "half\ud800"])
def test_a_page_gives_its_steps_back_whatever_text_they_hold(folder, path):
    check_record(Forger().call(paths=[path], duration_ms=1.5).work().save(folder), on_step=(steps := []).append)
    assert unpacked_steps(packed_steps(steps)) == steps
