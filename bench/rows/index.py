"""`ls` from its index, as a whole process: beside `grep`, and as an archive grows tenfold."""

import hashlib
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from bench.harness import RECORDERD, Command, Row, medians, peak_mib, process, timed
from bench.rows.audit import session
from recorderd.audit.packs.layout import pack_name, write_pack
from recorderd_tsa.authority import Authority
from tests.support.forger import POLICY, RECORDER, Forger

SESSIONS = 20_000
PART = 1000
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


def _write_pack(archive: Path, start: int) -> None:
    """One session in ten has an admission and a call. The rest have only their first line, and cannot be searched."""
    members = []
    for number in range(start, start + PART):
        forger = Forger(_id(number), policy=None if number % 10 else POLICY)
        if forger.policy:
            forger.ask("Bash", hosts=[f"h{number}.example.org" if number > start else WANTED])
        members.append((f"{forger.session}.jsonl", b"".join(forger.raws)))
    (path := archive / pack_name(RECORDER.key_id, 1000 * start, _id(start))).parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        write_pack(file, members)


def _indexed(source: Path) -> tuple[Command, float]:
    """The query, and the seconds of its first run."""
    time.sleep(0.05)  # what has only just changed is checked again
    command = RECORDERD, "ls", source, "--host", WANTED
    return command, timed(process(command))


def rows(folder: Path) -> Iterator[Row]:
    Authority(folder / "authority")
    small, large = folder / "small", folder / "large"
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(_write_loose, folder), range(0, SESSIONS, PART)))
        list(pool.map(partial(_write_pack, small), range(0, SESSIONS, PART)))
        list(pool.map(partial(_write_pack, large), range(0, 10 * SESSIONS, PART)))

    query, first = _indexed(folder / "loose")
    took, grep = medians(process(query), process(("grep", "-rlF", WANTED, folder / "loose")), times=7)
    yield Row(f"`ls --host`, {SESSIONS:,} loose sessions", took * 1000, "ms", "`grep -rl`", grep * 1000, at_most=1)
    yield Row("Its first run, which builds the index", first, "s", "a later one", took)

    def after_a_new_session() -> None:
        session(f"new-{time.monotonic_ns()}", 12).save(folder / "loose")
        process(query)()

    yield Row("The same, after each new session", medians(after_a_new_session, times=3)[0], "s", "none", took)

    (few, _), (many, _) = _indexed(small), _indexed(large)
    base, took = medians(process(few), process(many), times=7)
    work, against = f"`ls --host`, {10 * SESSIONS:,} archived sessions", f"{SESSIONS:,}"
    yield Row(work, took * 1000, "ms", against, base * 1000, at_most=3)
    yield Row("Its memory", peak_mib(many), "MiB", against, peak_mib(few), at_most=1.25)
    listing = (peak_mib((RECORDERD, "ls", source)) for source in (large, small))
    yield Row("The same, listing every session", next(listing), "MiB", against, next(listing), at_most=1.5)
