"""Nothing in a folder that may be a record is passed over in silence."""

import bz2
import gzip
import io
import json
import lzma
import os
import sqlite3
import stat
import sys
import tarfile
import zipfile
from contextlib import closing

import pytest

from recorderd_format.lines import session_fp
from tests.audit.support import tamper
from tests.support import need, recorderd, run
from tests.support.forger import RECORDER, WITNESS, Forger, key_of
from tests.support.witness import Witness


@pytest.fixture
def handover(folder):
    return Forger("good").work().witnessed().save(folder / "handover").parent


@pytest.fixture
def failing(folder):
    tamper(record := Forger("bad").work().save(folder))
    return record.read_bytes()


def zipped(data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bad.jsonl", data)
    return packed.getvalue()


def tarred(data):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        (member := tarfile.TarInfo("bad.jsonl")).size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def commands(handover):
    yield "verify", handover
    yield "ls", handover
    yield "report", handover, "-o", handover.parent / "page.html"
    yield "export", handover, "-o", handover.parent / "calls.csv"


def test_a_failing_gzipped_record_fails_every_command(handover, failing):
    (handover / "bad.jsonl.gz").write_bytes(gzip.compress(failing))
    for command in (*commands(handover), ("export", handover, "-o", handover.parent / "out")):
        done = recorderd(*command)
        assert done.returncode == 1 and f"NOT READ: {handover}/bad.jsonl.gz is compr" in done.stdout + done.stderr
    assert "bad.jsonl.gz" in (handover.parent / "page.html").read_text()
    for file in handover.glob("good*"):
        file.unlink()
    assert recorderd("verify", handover).returncode == 1


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("notes", gzip.compress),
        ("old", bz2.compress),
        (".cache/x", lzma.compress),
        ("all.bin", zipped),
        ("all", tarred),
        ("bad.jsonl.br", lambda data: data[::-1]),
        ("bad.jsonl.bak", bytes),
        ("BAD.JSONL", bytes),
        ("README.txt", bytes),
        ("key.json", bytes),
        (".bad.jsonl", bytes),
        (".hidden/bad.jsonl", bytes),
        ("bad.txt", lambda data: b"see below\n" + data),
        ("wide.txt", lambda data: data.decode().encode("utf-16")),
        ("statements.txt", lambda _: json.dumps(Forger().witnessed().statements[0]).encode()),
    ],
)
def test_a_record_under_any_name_or_wrapping_fails_the_folder(handover, failing, cli, name, pack):
    (handover / name).parent.mkdir(exist_ok=True)
    (handover / name).write_bytes(pack(failing))
    for command in commands(handover):
        done = cli(*command)
        assert done.exit_code == 1, command
        assert name in done.output or command[0] == "ls"


def test_a_renamed_record_is_checked_and_harmless_files_are_only_named(handover, cli):
    Forger("renamed").work().save(handover).rename(handover / "renamed.json")
    (handover / "._good.witness.jsonl").write_bytes(b"\0\5\26\7")
    (handover / "good.jsonl.sha256").write_text("0" * 64)
    (handover / "letter.docx").write_bytes(zipped(b"Dear auditor"))
    assert "INTACT: 2 records" in cli("verify", handover).stdout
    for command in commands(handover):
        done = cli(*command)
        assert done.exit_code == 0 and "3 files that did not look like a record" in done.output


def test_an_orphaned_companion_fails_every_command(handover, cli):
    Forger("gone").work().witnessed().save(handover / ".trash").unlink()
    for command in commands(handover):
        done = cli(*command)
        assert done.exit_code == 1 and "gone.jsonl, though its" in done.output


def test_looking_like_a_data_folder_hides_nothing(folder, failing, cli):
    data = Forger().work().save(folder / "data/records").parents[1]
    for name in ("journal", "older"):
        (data / name).mkdir()
    (data / "journal/run.jsonl").write_text("{}\n")
    (data / "recorderd.log.1.gz").write_bytes(gzip.compress(b"started"))
    os.mknod(data / "recorderd-0a1b.sock", stat.S_IFSOCK)
    done = cli("verify", data)
    assert done.exit_code == 0 and "the data folder: journal, recorderd-0a1b.sock, recorderd.log.1.gz" in done.stdout
    (data / "older/bad.jsonl").write_bytes(failing)
    assert cli("verify", data).exit_code == 1


def test_what_cannot_be_read_fails_the_folder_and_the_rest_is_checked(handover):
    need("setpriv")
    unprivileged = ("setpriv", "--bounding-set=-dac_override,-dac_read_search") if os.geteuid() == 0 else ()
    (handover / "closed").mkdir(0)
    (handover / "lost+found").mkdir(0)
    (handover / "secret").touch(0)
    done = run(*unprivileged, sys.executable, "-m", "recorderd", "verify", handover, "--json")
    found = json.loads(done.stdout.splitlines()[-1])
    assert [os.path.basename(one["file"]) for one in found["unread"]] == ["closed", "secret"]
    assert (done.returncode, found["totals"]["intact"]) == (1, 1)


def test_link_loops_do_not_abort_the_check_and_a_link_to_elsewhere_is_named(handover, folder):
    for name, target in {"loop": "loop", "here": ".", "up": ".."}.items():
        (handover / name).symlink_to(target)
    assert recorderd("verify", handover).returncode == 0
    elsewhere = Forger("other").work().save(folder / "elsewhere").parent
    (handover / "more").symlink_to(elsewhere)
    assert recorderd("verify", handover, elsewhere).returncode == 0
    (handover / "loop.jsonl").symlink_to("loop.jsonl")
    done = recorderd("verify", handover)
    assert (done.returncode, done.stdout.count("NOT READ"), "1 intact" in done.stdout) == (1, 2, True)


@pytest.mark.parametrize(("name", "said"), [("d", "INTACT: 2 records"), ("long", "File name too long")])
def test_a_folder_1200_deep_gets_a_verdict(handover, name, said):
    record = b"".join(Forger("deep").work().raws).decode()
    dig = f"import os\nfor _ in range(1200): os.mkdir('{name}'); os.chdir('{name}')"
    dig += f"\nopen('deep.jsonl', 'w').write({record!r})"
    try:
        run(sys.executable, "-c", dig, cwd=handover, check=True)
        done = recorderd("verify", handover)
        assert said in done.stdout and not done.stderr
    finally:
        run("rm", "-r", handover / name)  # too deep for shutil


@pytest.mark.parametrize("start", [b"", b"".join(Forger().raws)], ids=["zeros", "a record, then zeros"])
def test_a_terabyte_of_zeros_is_refused_without_reading_it(folder, start):
    with (folder / "zeros.jsonl").open("wb") as file:
        file.write(start)
        file.truncate(2**40)
    done = recorderd("verify", folder)
    assert done.returncode == 1 and "longer than" in done.stdout


@pytest.mark.parametrize("line", ["", "junk"])
def test_endless_blank_or_junk_lines_are_refused(line):
    done = run("sh", "-c", f"yes '{line}' | {sys.executable} -m recorderd verify /dev/stdin")
    assert done.returncode == 1 and "FORMAT fails" in done.stdout


def test_19000_missing_sessions_come_sorted_with_their_key_and_leave_the_verdict_in_sight(processes, folder, handover):
    witness, keys = Witness(processes, folder / "witness"), sorted([RECORDER.public_key, key_of("b").public_key])
    rows = [(keys[n % 2], session_fp(str(n)), 1, "0" * 64, 10**12 + n, "", "") for n in range(19_000)]
    with closing(sqlite3.connect(witness.folder / "witness.sqlite")) as memory, memory:
        memory.executemany("INSERT INTO recorderd_statements VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    flags = [f"--key={key}" for key in reversed(keys)] + [
        f"--witness-key={key}" for key in (witness.key, WITNESS.public_key)
    ]
    flags += ["--ask-witness", witness.url, "--witness-token", witness.token]
    lines = recorderd("verify", handover, *flags).stdout.splitlines()
    assert len(lines) < 50 and "  19,000 missing" in lines
    assert [f"key {keys[0]}, session_fp {row[1]}" in line for row, line in zip(rows[:40:2], lines, strict=False)] == [
        True
    ] * 20
    assert f"18,980 more, which --json lists: 9,480 under the key {keys[0]}, 9,500 under" in lines[20]
    listed = json.loads(recorderd("verify", handover, *flags, "--json").stdout.splitlines()[-1])["missing"]
    assert [one["session_fp"] for one in listed] == [row[1] for row in rows[::2] + rows[1::2]]
