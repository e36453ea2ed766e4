"""ZIP files as other programs write them are read, and hostile or damaged ones are refused."""

import io
import random
import struct
import warnings
import zipfile
import zlib

import pytest

from recorderd.audit.packs.layout import write_pack
from recorderd.audit.packs.storage import PackStorage
from recorderd_format import limits
from tests.audit.packs.support import objects_of, packed
from tests.support import need, run
from tests.support.forger import Forger

RECORD = b"".join(Forger("a", at_ms=1_800_000_000_000).work().raws)
SECOND = b"".join(Forger("b", at_ms=1_800_000_000_000).work().raws)


def zipped(*members, method=zipfile.ZIP_DEFLATED, edit=lambda pack: None, file=None):
    """`edit` changes the ZIP file before its central directory is written."""
    file = file or io.BytesIO()
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(file, "w", method) as pack:
        for name, data in members or (("a.jsonl", RECORD), ("b.jsonl", SECOND)):
            pack.writestr(name, data)
        edit(pack)
    return file.getvalue()


def listed(index=0, **fields):
    return zipped(edit=lambda pack: [setattr(pack.filelist[index], *field) for field in fields.items()])


def with_stream(stream, data=RECORD):
    """Both headers say that `stream` is `data`, deflated."""
    pack = bytearray(zipped(("a.jsonl", stream), method=zipfile.ZIP_STORED))
    for start in (8, pack.rindex(b"PK\1\2") + 10):
        struct.pack_into("<H4xLLL", pack, start, 8, zlib.crc32(data), len(stream), len(data))
    return bytes(pack)


def with_directory(directory):
    return directory + struct.pack("<4s8xLLH", b"PK\5\6", len(directory), 0, 0)


def deflated(data):
    return zlib.compress(data, wbits=-15)


REFUSED = {
    "bomb": (lambda: zipped(("a.jsonl", b"\n" * (limits.PACK_SMALL_BYTES + 1))), "100 times its size"),
    "bomb that lies": (lambda: with_stream(deflated(RECORD + b"\n" * 5_000_000)), "longer than the directory says"),
    "overlap": (lambda: listed(1, header_offset=0), "overlaps"),
    "duplicate": (lambda: zipped(("a.jsonl", SECOND), ("./a.jsonl", RECORD)), "is there twice"),
    "parent": (lambda: zipped(("../a.jsonl", RECORD)), "leads out"),
    "parent on Windows": (lambda: zipped(("x\\..\\..\\a.jsonl", RECORD)), "leads out"),
    "absolute": (lambda: zipped(("/tmp/a.jsonl", RECORD)), "leads out"),
    "long name": (lambda: zipped(("a" * 2000, RECORD)), "characters"),
    "deep name": (lambda: zipped(("a/" * 40 + "a.jsonl", RECORD)), "32 parts"),
    "too many members": (
        lambda: with_directory(b"PK\1\2".ljust(46, b"\0") * (limits.PACK_MEMBERS + 1)),
        "250,000 members",
    ),
    "link": (lambda: listed(external_attr=0o120777 << 16), "is a link"),
    "other local name": (lambda: listed(filename="c.jsonl"), "local header"),
    "other local size": (lambda: listed(file_size=10), "local header"),
    "checksum": (lambda: with_stream(deflated(RECORD.replace(b"Read", b"Reed"))), "checksum"),
    "encrypted": (lambda: listed(flag_bits=1), "encrypted"),
    "bzip2": (lambda: zipped(method=zipfile.ZIP_BZIP2), "only Deflate"),
    "cut short": (lambda: zipped()[:-30], "cut short"),
    "stream cut short": (lambda: with_stream(deflated(RECORD)[:-9]), "cut short"),
    "empty file": (bytes, "no ZIP file"),
    "nested": (lambda: zipped(("a.jsonl", RECORD), ("more.zip", zipped())), "or an archive"),
    "bytes before": (lambda: SECOND + zipped(), "stray bytes before"),
    "bytes after": (lambda: zipped() + SECOND, "stray bytes after"),
    "two in one": (lambda: zipped() + zipped(), "stray bytes before"),
    "bytes in a stream": (lambda: with_stream(deflated(RECORD) + SECOND), "stray bytes"),
    "unlisted member": (lambda: zipped(edit=lambda pack: pack.filelist.pop()), "stray bytes"),
    "unlisted after a folder": (
        lambda: zipped(("a.jsonl", RECORD), ("x/", b""), ("b.jsonl", SECOND), edit=lambda pack: pack.filelist.pop()),
        "stray bytes",
    ),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_bad_pack_fails_with_its_cause_and_accuses_no_record(fault, folder, cli):
    make, cause = REFUSED[fault]
    (folder / "in").mkdir()
    (folder / "in/bad.zip").write_bytes(make())
    (folder / "in/good.zip").write_bytes(packed(Forger("good").work()))
    done = cli("verify", folder / "in", "--json")
    *verdicts, last = objects_of(done)
    assert done.exit_code == 1 and cause in done.stdout
    assert not last["totals"]["contradictions"] and verdicts[-1]["ok"]
    assert sorted(path.name for path in folder.rglob("*")) == ["bad.zip", "good.zip", "in"]


def test_no_damaged_byte_gives_a_traceback_a_contradiction_or_other_content(folder, cli):
    good, chance = zipped(), random.Random(1)
    headers = [*range(40), *range(good.index(b"PK\1\2"), len(good))]
    for offset in (*headers, *chance.sample(range(len(good)), 20)):
        (pack := folder / "p.zip").write_bytes(
            good[:offset] + bytes([good[offset] ^ 1 << chance.randrange(8)]) + good[offset + 1 :]
        )
        done = cli("verify", pack, "--json")
        totals = objects_of(done)[-1]["totals"]
        assert not totals["contradictions"], offset
        assert done.exit_code == 1 or (totals["intact"], totals["lines"]) == (2, 26), offset


def test_a_long_member_is_streamed_and_its_checksum_is_met_by_a_reader_who_knows_its_size(folder):
    data = random.Random(2).randbytes(3 * limits.MIB // 2).hex().encode()
    (folder / "good.zip").write_bytes(with_stream(deflated(data), data))
    (folder / "bad.zip").write_bytes(with_stream(deflated(data[:-1] + b"!"), data))
    with PackStorage().open(f"{folder}/good.zip/a.jsonl") as file:
        assert b"".join(iter(lambda: file.read(300_001), b"")) == data
    with pytest.raises(OSError, match="checksum"):
        PackStorage().open(f"{folder}/bad.zip/a.jsonl").read(len(data))


def test_what_an_agent_repeats_cannot_make_our_own_pack_a_bomb(folder):
    data = b"a" * (limits.PACK_SMALL_BYTES + 1)
    with open(folder / "p.zip", "wb") as file:
        write_pack(file, [("a.jsonl", data)])
    assert PackStorage().open(f"{folder}/p.zip/a.jsonl").read() == data


class Pipe(io.BytesIO):
    """Makes `zipfile` put the sizes after the data, as macOS does."""

    def seek(self, *_):
        raise OSError


@pytest.mark.parametrize("maker", ["zip -r", "zip -r -fz", "zip -r -0", "zip to a pipe", "macOS", "Windows"])
def test_an_export_that_a_user_zipped_is_read(maker, records, folder, cli):
    cli("export", records, "-o", folder / "März")
    members = [(path.name, path.read_bytes()) for path in (folder / "März").iterdir()]
    if maker == "macOS":
        forks = [(f"__MACOSX/März/._{name}", b"\0\5\x16\7\0\2\0\0Mac OS X") for name, _ in members]
        data = zipped(("März/", b""), *((f"März/{name}", data) for name, data in members), *forks, file=Pipe())
    elif maker == "Windows":  # backslashes, and a name in the system's code page
        data = zipped(*((f"M?rz\\{name}", data) for name, data in members)).replace(b"M?rz\\", b"M\x84rz\\")
    else:
        need("zip")
        command = "zip -qr - März | cat > p.ZIP" if "pipe" in maker else f"{maker} -q p.ZIP März"
        run("sh", "-c", command, cwd=folder)
        data = (folder / "p.ZIP").read_bytes()
    (folder / "p.ZIP").write_bytes(data)
    in_folder, in_pack = (objects_of(cli("verify", folder / name, "--json"))[-1] for name in ("März", "p.ZIP"))
    assert in_pack["totals"] == in_folder["totals"] and in_pack["exit_code"] == 3


def test_a_zipped_data_folder_is_read_as_the_folder_is(folder, cli):
    members = ("d/records/a.jsonl", RECORD), ("d/journal/a.jsonl", b"{}"), ("d/keys/key.json", b"{}")
    (folder / "p.zip").write_bytes(zipped(*members, ("d/.hidden/b.txt", SECOND)))
    last = objects_of(cli("verify", folder / "p.zip", "--json"))[-1]
    assert (last["ok"], last["totals"]["records"]) == (True, 2)
    assert last["passed_over"] == [f"{folder}/p.zip/d/journal", f"{folder}/p.zip/d/keys"]
