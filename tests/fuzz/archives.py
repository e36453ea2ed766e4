"""Packs, and the databases that the archiver and the feed keep."""

import io
import shutil
import zipfile
import zlib
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

from recorderd.audit.packs.directory import DamagedPack, read_directory
from recorderd.audit.packs.layout import write_pack
from recorderd.audit.packs.member import MemberFile
from recorderd.datadir.archived import ArchivedRecords
from recorderd.datadir.layout import DataFolder
from recorderd_format.errors import BadData
from tests.fleet.archive.archiving import archive, members, packs
from tests.fuzz.checker import output_of
from tests.fuzz.journals import keep, released_journal
from tests.fuzz.target import target
from tests.support.forger import Forger


def zip_files():
    write_pack(file := io.BytesIO(), [("a.jsonl", b"{}\n" * 9), ("é/b", b"")], {"records": []})
    yield file.getvalue()
    with zipfile.ZipFile(file := io.BytesIO(), "w") as pack, pack.open("a.jsonl", "w", force_zip64=True) as member:
        pack.comment = b"c"
        member.write(b"{}\n")
    yield file.getvalue()


@target(zip_files)
def pack_members(data):
    """A pack is refused, or holds what Python's own reader finds in it."""

    def read(start, count):
        assert start >= 0
        return data[start : start + count]

    try:
        listed = read_directory("p.zip", read, len(data))
        found = [MemberFile("p.zip", name, member, read).read() for name, member in listed.items()]
    except DamagedPack:
        return
    with zipfile.ZipFile(io.BytesIO(data)) as pack, suppress(zipfile.BadZipFile, NotImplementedError, UnicodeError):
        assert found == [pack.read(info) for info in sorted(pack.infolist(), key=lambda info: info.header_offset)]


def pack_files():
    yield from (
        {"v": "recorderd.pack/1", "records": [{"file": "a.jsonl", "lines": 9}]},
        {"public_key": "", "successions": [{}]},
    )


@target(pack_files)
def manifests_and_keys(data):
    """Whatever else a pack holds, its sound record passes."""
    with open("p.zip", "wb") as file:
        write_pack(file, [("a.jsonl", b"".join(Forger("a").close().raws)), ("manifest.json", data)])
    output_of("verify", "p.zip", statuses=[0])
    Path("key.json").write_bytes(data)
    output_of("verify", "p.zip", "--key", "key.json", statuses=(0, 1, 2))


INDEXED = ["ls", "records"], ["journal", "stats", "--trace-dir", "traces"]
made = SimpleNamespace()
DAMAGE = b"", b"abc", b"abcdefghi", b"TABLE=TABL\xff"


def damaged(database, data):
    """Each three bytes of the input change one byte of the file that is not zero. `OLD=NEW` replaces text."""
    old, replaces, new = data.partition(b"=")
    if replaces and len(old) == len(new):
        return database.replace(old, new)
    content = bytearray(database)
    used = [at for at, byte in enumerate(content) if byte]
    for at in range(0, min(len(data), 12) - 2, 3):
        content[used[zlib.crc32(data[at : at + 2]) % len(used)]] = data[at + 2]
    return content


def with_ledger():
    Forger("a").close().save("first/records")
    archive(Path("first"), "archive", remove=True)
    Forger("b").close().save("first/records")
    archive(Path("first"), "archive")
    shutil.copytree("archive", "first-archive")
    yield from (*DAMAGE, b"runtime=runtim\xff", b".zip=.zi\xff")


@target(with_ledger)
def ledgers(data):
    """However the ledger is damaged, a record goes only once it is in a pack, and the daemon's lookup goes on."""
    for source, copy in (("first", "data"), ("first-archive", "archive")):
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(source, copy)
    folder = DataFolder(Path("data"))
    folder.ledger_db.write_bytes(damaged(folder.ledger_db.read_bytes(), data))
    with closing(ArchivedRecords(folder)) as archived, suppress(BadData, OSError):
        archived.ending("a.jsonl"), archived.seq_of("a.jsonl", "0" * 16)
    output_of("archive", "data", "--to", "archive", "--remove", statuses=(0, 1, 2))
    assert (folder.records / "b.jsonl").exists() or "b.jsonl" in dict(members("archive"))
    assert packs("archive")


def with_cursor():
    (forger := Forger("a")).save("records")
    output_of("events", "records", "--cursor", "first.db")
    forger.close().save("records")
    yield from (*DAMAGE, b"JSON=JSO\xff", b'["a"=["a\n')


@target(with_cursor)
def cursors(data):
    """A damaged cursor is used or refused."""
    for path in Path().glob("cursor.db*"):
        path.unlink()
    Path("cursor.db").write_bytes(damaged(Path("first.db").read_bytes(), data))
    output_of("events", "records", "--cursor", "cursor.db", statuses=(0, 1, 2))


def with_indexes():
    Forger("a").work().save("records")
    keep(released_journal())
    for command in INDEXED:
        output_of(*command, statuses=[0])
    made.indexes = {path: path.read_bytes() for path in Path().rglob("*") if is_database(path)}
    assert len(made.indexes) == len(INDEXED)
    yield from DAMAGE


def is_database(path):
    return path.is_file() and path.read_bytes().startswith(b"SQLite format 3")


@target(with_indexes)
def indexes(data):
    """A damaged index is only a cache, and ends no command."""
    for path, content in made.indexes.items():
        for stale in path.parent.glob(f"{path.name}*"):
            stale.unlink()
        path.write_bytes(damaged(content, data))
    for command in INDEXED:
        output_of(*command)
