"""An archive beside the loose files that it holds: its size, and the time and memory of `verify`."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.harness import RECORDERD, Row, medians, peak_mib, process
from bench.rows.audit import session
from recorderd.audit.packs.layout import pack_name, write_pack
from recorderd_tsa.authority import Authority
from tests.support.forger import RECORDER, WITNESS, Forger

SESSIONS = 1000
LINES = 12
PACK_SESSIONS = 250
TINY_SESSIONS = 2000  # for the row of memory, which also checks ten times as many


def _pack(archive: Path, number: int, members: Sequence[tuple[str, Path | bytes]]) -> None:
    path = archive / pack_name(RECORDER.key_id, 1000 * number, hashlib.sha256(b"%d" % number).hexdigest())
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        write_pack(file, members)


def _id(number: int) -> str:
    return hashlib.sha256(b"%d" % number).hexdigest()[:36]


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def tiny_archive(archive: Path, sessions: int) -> Path:
    """Records of one line, since memory would grow by the record."""
    for start in range(0, sessions, 1000):
        ids = map(_id, range(start, start + 1000))
        _pack(archive, start, [(f"{name}.jsonl", Forger(name, policy=None).raws[0]) for name in ids])
    return archive


def rows(folder: Path) -> Iterator[Row]:
    authority = Authority(folder / "authority")
    for sessions, lines in ((SESSIONS // 10, 10 * LINES), (SESSIONS, LINES)):
        loose, archive = folder / f"loose{lines}", folder / f"archive{lines}"
        for start in range(0, sessions, PACK_SESSIONS):
            part = loose / str(start)
            for name in map(_id, range(sessions)[start : start + PACK_SESSIONS]):
                session(name, lines).witnessed(counts=range(2, lines + 1, 2)).stamped(authority).save(part)
            _pack(archive, start, [(path.name, path) for path in sorted(part.iterdir())])
        work = f"An archive of {sessions:,} sessions of {lines} lines"
        yield Row(work, _bytes_in(archive) / 1e6, "MB", "the loose files", _bytes_in(loose) / 1e6, at_most=0.34)

    strict = "--strict", "--key", RECORDER.public_key, "--witness-key", WITNESS.public_key
    commands = ((RECORDERD, "verify", place, *strict, "--ca-file", authority.root_pem) for place in (archive, loose))
    packed, base = medians(*(process(command, status=3) for command in commands), times=3)
    yield Row(
        "`verify --strict` on it", SESSIONS / packed, "records/s", "the loose files", SESSIONS / base, at_least=0.8
    )

    small, large = (
        peak_mib((RECORDERD, "verify", tiny_archive(folder / f"of{count}", count)))
        for count in (TINY_SESSIONS, 10 * TINY_SESSIONS)
    )
    work = f"The largest process of `verify`, {10 * TINY_SESSIONS:,} archived records"
    yield Row(work, large, "MiB", f"{TINY_SESSIONS:,}", small, at_most=1.25)
