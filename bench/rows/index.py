"""`ls` from its index, as a whole process: beside `grep`, and as an archive grows tenfold."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from bench.harness import RECORDERD, Command, Row, medians, peak_mib, process, timed
from bench.rows.audit import session
from recorderd.audit.packs.layout import pack_name, write_pack
from recorderd.fleet.index.cache import cache_folder
from recorderd_tsa.authority import Authority
from tests.support.forger import POLICY, RECORDER, Forger

PART = 1000
SESSIONS = int(os.environ.get("INDEX_SESSIONS", 20 * PART))  # a multiple of twice `PART`
ARCHIVED = SESSIONS // 2  # and then ten times as many
PACKS = ARCHIVED // 4  # for the row of packs that hold one session
WANTED = "evil.test"  # one session in a thousand names it


def _id(number: int) -> str:
    return hashlib.sha256(b"%d" % number).hexdigest()[:36]


def _write_loose(folder: Path, start: int) -> None:
    """Three files and 12 KB for each session, as a small real one has. Few lines hold them, for a short set-up."""
    forgers = [Forger(_id(number)) for number in range(start, start + PART)]
    for number, forger in enumerate(forgers, start):
        host = f"h{number % 500}.example.org" if number > start else WANTED
        forger.ask("Bash", hosts=[host], paths=[f"src/{number}.py"], prompt_id=_id(number) * 200).witnessed(counts=[3])
    forgers[0].batched(Authority(folder / "authority"), [3], beside=forgers[1:])
    for forger in forgers:
        forger.save(folder / "loose")


def _write_pack(archive: Path, sessions: int, start: int) -> None:
    """One session in ten has an admission and a call. The rest have only their first line, and cannot be searched."""
    members = []
    for number in range(start, start + sessions):
        forger = Forger(_id(number), policy=None if number % 10 else POLICY)
        if forger.policy:
            forger.ask("Bash", hosts=[f"h{number}.example.org" if number % PART else WANTED])
        members.append((f"{forger.session}.jsonl", b"".join(forger.raws)))
    (path := archive / pack_name(RECORDER.key_id, 1000 * start, _id(start))).parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        write_pack(file, members)


def _indexed(source: Path) -> tuple[Command, float]:
    """The query, and the seconds of its first run."""
    time.sleep(0.05)  # what has only just changed is checked again
    command = RECORDERD, "ls", source, "--host", WANTED
    return command, timed(process(command))


def _in_parallel(write: Callable[[int], None], starts: range) -> None:
    with ProcessPoolExecutor() as pool:
        list(pool.map(write, starts, chunksize=max(1, len(starts) // 100)))


def _index_bytes() -> int:
    return sum(path.stat().st_size for path in Path(cache_folder()).iterdir())


def _loose(folder: Path) -> Iterator[Row]:
    Authority(folder / "authority")
    _in_parallel(partial(_write_loose, folder), range(0, SESSIONS, PART))
    query, first = _indexed(loose := folder / "loose")

    def add_session() -> None:
        session(f"new-{time.monotonic_ns()}", 12).save(loose)
        time.sleep(0.05)

    works = process(query), add_session, process(query), process(("grep", "-rlF", WANTED, loose))
    took, _, changed, grep = (1000 * seconds for seconds in medians(*works, times=5))
    yield Row(f"`ls --host`, {SESSIONS:,} loose sessions", took, "ms", "`grep -rl`", grep, at_most=1)
    yield Row("The same, after a new session", changed, "ms", "`grep -rl`", grep, at_most=1)
    yield Row("Its first run, which builds the index", first, "s", "a later one", took / 1000)
    files = sum(path.stat().st_size for path in loose.iterdir())
    yield Row("The index, for each session", _index_bytes() / SESSIONS, "B", "its files", files / SESSIONS)


def _measured(archive: Path) -> tuple[float, float, float, float]:
    """The query's first run in seconds, a later one in ms, its memory, and the memory of a full listing."""
    query, first = _indexed(archive)
    return first, 1000 * medians(process(query), times=7)[0], peak_mib(query), peak_mib((RECORDERD, "ls", archive))


def _archived(folder: Path) -> Iterator[Row]:
    """One archive grows, so that no session is checked twice."""
    write = partial(_write_pack, archive := folder / "archive", PART)
    _in_parallel(write, range(0, ARCHIVED, PART))
    first, base, memory, listing = _measured(archive)
    _in_parallel(write, range(ARCHIVED, 10 * ARCHIVED, PART))
    grown, took, more_memory, longer_listing = _measured(archive)
    few = f"{ARCHIVED:,}"
    yield Row(f"`ls --host`, {10 * ARCHIVED:,} archived sessions", took, "ms", few, base, at_most=3)
    yield Row("Its memory", more_memory, "MiB", few, memory, at_most=1.25)
    yield Row("The same, listing every session", longer_listing, "MiB", few, listing, at_most=1.5)
    yield Row("Indexing the later nine tenths", 9 * ARCHIVED / grown, "sessions/s", "the first", ARCHIVED / first)

    _in_parallel(partial(_write_pack, folder / "small", 1), range(PACKS))
    (took,) = medians(process(_indexed(folder / "small")[0]), times=3)
    yield Row(
        f"`ls --host`, {PACKS:,} packs of one session", took * 1000, "ms", f"{few} sessions in packs of {PART:,}", base
    )


def rows(folder: Path) -> Iterator[Row]:
    yield from _loose(folder)
    yield from _archived(folder)
