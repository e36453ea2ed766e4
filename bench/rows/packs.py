"""An archive beside the loose files that it holds: its size, and the time and memory of `verify`."""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.harness import RECORDERD, Row, medians, peak_mib, process, timed
from bench.rows.audit import session
from recorderd.audit.packs.layout import pack_name, write_pack
from recorderd_tsa.authority import Authority
from tests.support.forger import RECORDER, WITNESS, Forger

SESSIONS = 1000
SIZES = ((SESSIONS // 10, 120), (SESSIONS // 4, 4), (SESSIONS, 10))  # sessions and lines; the last are of 12 KB
PACK_SESSIONS = 250
TINY_SESSIONS = 2000  # for the row of memory, which also checks ten times as many


def _pack(archive: Path, number: int, members: Sequence[tuple[str, Path | bytes]]) -> None:
    path = archive / pack_name(RECORDER.key_id, 1000 * number, hashlib.sha256(b"%d" % number).hexdigest())
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        write_pack(file, members)


def _id(number: int) -> str:
    return hashlib.sha256(b"%d" % number).hexdigest()[:36]


def _kb_each(folder: Path, sessions: int) -> tuple[float, float]:
    """By the files' lengths, and by the blocks that they fill."""
    files = [path.stat() for path in folder.rglob("*") if path.is_file()]
    length, blocks = sum(file.st_size for file in files), sum(file.st_blocks for file in files)
    return length / sessions / 1000, 512 * blocks / sessions / 1000


def tiny_archive(archive: Path, sessions: int) -> Path:
    """Records of one line, since memory would grow by the record."""
    for start in range(0, sessions, 1000):
        ids = map(_id, range(start, start + 1000))
        _pack(archive, start, [(f"{name}.jsonl", Forger(name, policy=None).raws[0]) for name in ids])
    return archive


def rows(folder: Path) -> Iterator[Row]:
    authority = Authority(folder / "authority")
    for sessions, lines in SIZES:
        loose, archive = folder / f"loose{lines}", folder / f"archive{lines}"
        for start in range(0, sessions, PACK_SESSIONS):
            part = loose / str(start)
            for name in map(_id, range(sessions)[start : start + PACK_SESSIONS]):
                session(name, lines).witnessed(counts=range(2, lines + 1, 2)).stamped(authority).save(part)
            _pack(archive, start, [(path.name, path) for path in sorted(part.iterdir())])
        (size, disk), (loose_size, loose_disk) = (_kb_each(place, sessions) for place in (archive, loose))
        yield Row(f"An archived session of {lines} lines", size, "KB", "its loose files", loose_size, at_most=0.34)
        yield Row("The same, on disk", disk, "KB", "its loose files", loose_disk, at_most=0.34)

    strict = "--strict", "--key", RECORDER.public_key, "--witness-key", WITNESS.public_key
    commands = ((RECORDERD, "verify", place, *strict, "--ca-file", authority.root_pem) for place in (archive, loose))
    packed, base = medians(*(process(command, status=3) for command in commands), times=3)
    yield Row(
        "`verify --strict` on it", SESSIONS / packed, "records/s", "the loose files", SESSIONS / base, at_least=0.8
    )

    data, began = folder / "data", time.time() - 60  # a removal waits for what follows a session's end
    (data / "records").mkdir(parents=True)
    for path in loose.glob("*/*"):
        os.utime(path.rename(data / "records" / path.name), (began, began))
    took = timed(process((RECORDERD, "archive", data, "--to", folder / "written", "--remove")))
    yield Row("`archive --remove` of them", SESSIONS / took, "records/s", "`verify --strict`", SESSIONS / base)

    small, large = (
        peak_mib((RECORDERD, "verify", tiny_archive(folder / f"of{count}", count)))
        for count in (TINY_SESSIONS, 10 * TINY_SESSIONS)
    )
    work = f"The largest process of `verify`, {10 * TINY_SESSIONS:,} archived records"
    yield Row(work, large, "MiB", f"{TINY_SESSIONS:,}", small, at_most=1.25)
