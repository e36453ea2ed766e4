"""The checker and the auditor's commands, as whole processes, on records of the daemon's shape."""

import os
import random
import sqlite3
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median

from nacl import bindings
from pqcrypto.sign import ml_dsa_65

from bench.harness import BARE_PYTHON, RECORDERD, Command, Row, measured, medians, process, timed
from recorderd.audit.verify.parallel import core_count
from recorderd.audit.verify.reading import read_lines
from recorderd.datadir.layout import companion
from recorderd_format import names
from recorderd_format.lines import parse_time
from recorderd_format.signing import PqSigningKey, decode
from recorderd_format.statements import Head
from recorderd_tsa.authority import Authority
from recorderd_witness.protocol import SEED_FILE
from tests.support.forger import FINGERPRINT_KEY, RECORDER, WITNESS, Forger, key_of, seed
from tests.support.processes import Processes
from tests.support.witness import Witness

LINES = 100_000
PQ_LINES = 20_000
SHORT_RECORDS = 10_000
TOOLS = ("Read", "Edit", "Bash", "Agent")


def session(name: str, lines: int, pq: str | None = None) -> Forger:
    """One call in twenty has no outcome, and one in a hundred is outside."""
    chance, forger = random.Random(name), Forger(name, pq=pq)
    usual = {
        "prompt_id": chance.randbytes(18).hex(),
        "permission_mode": "default",
        "fp_cwd": chance.randbytes(32).hex(),
    }
    while len(forger.raws) < lines - 2:
        path = f"{'/etc' if chance.random() < 0.01 else 'src'}/part{chance.randrange(40)}/f{chance.randrange(999)}.py"
        labels = {names.DELIVERY_ID: chance.randbytes(8).hex()}
        forger.ask(chance.choice(TOOLS), paths=[path], labels=labels, **usual)
        if chance.random() > 0.05 and len(forger.raws) < lines - 2:
            forger.answer(duration_ms=chance.randrange(900), labels=labels, **usual)
    closed: Forger = forger.close()
    return closed


def _verifications(twice: bool) -> float:
    """A second, on one core. The messages differ, as lines do: a processor learns the branches of one that repeats."""
    (public, secret), pq_key = bindings.crypto_sign_keypair(), PqSigningKey(os.urandom(32))
    pq_public = decode(pq_key.public_key, ml_dsa_65.PUBLIC_KEY_SIZE)
    samples = [
        (message, bindings.crypto_sign(message, secret), decode(pq_key.sign(message), ml_dsa_65.SIGNATURE_SIZE))
        for message in (os.urandom(640) for _ in range(500))
    ]
    done, started = 0, time.perf_counter()
    while (took := time.perf_counter() - started) < 1:
        for message, signed, pq_signature in samples:
            bindings.crypto_sign_open(signed, public)
            if twice:
                ml_dsa_65.verify(pq_public, message, pq_signature)
        done += len(samples)
    return done / took


def floor(*, twice: bool = False) -> float:
    with ProcessPoolExecutor(core_count()) as pool:
        return sum(pool.map(_verifications, [twice] * core_count()))


def seconds(*args: str | Path, status: int) -> float:
    return timed(process((RECORDERD, *args), status=status))


def seconds_and_mib(*args: str | Path, status: int) -> tuple[float, float]:
    """From one run, for a command that takes long. The memory is that of its largest process."""
    took, mib, ended = measured((RECORDERD, *args))
    if ended != status:
        raise RuntimeError(f"{args} exited {ended}")
    return took, mib


def beside_floor(*args: str | Path, twice: bool = False) -> tuple[float, float, float]:
    """The seconds and memory of a check that exits 3, and the floor: medians of three, in turns."""
    took, mib, floors = zip(*((*seconds_and_mib(*args, status=3), floor(twice=twice)) for _ in range(3)), strict=True)
    return median(took), median(mib), median(floors)


def _save(folder: Path, name: str, lines: int, pq: str | None = None, *, witnessed: bool = False) -> Path:
    """A witnessed one is saved a second time, with a statement for every other line and with tokens."""
    record: Path = (forger := session(name, lines, pq)).save(folder)
    if witnessed:
        forger.witnessed(counts=range(2, lines + 1, 2)).stamped(Authority(folder / "authority"))
        forger.save(folder, f"{name}-witnessed")
    return record


def _save_short(folder: Path) -> None:
    for number in range(SHORT_RECORDS):
        part = "rest" if number % 2 else "half" if number % 20 else "half/tenth"
        session(f"s{number}", 10).save(folder / "many" / part)


def rows(folder: Path) -> Iterator[Row]:
    authority = Authority(folder / "authority")
    pins = "--key", RECORDER.public_key, "--witness-key", WITNESS.public_key
    strict = "--strict", *pins, "--ca-file", authority.root_pem
    with ProcessPoolExecutor() as pool:  # the longest first, and the rest meanwhile
        saving = (
            pool.submit(_save, folder, "huge", 10 * LINES),
            pool.submit(_save, folder, "long", LINES, witnessed=True),
            pool.submit(_save, folder, "tenth", LINES // 10, witnessed=True),
            pool.submit(_save, folder, "pq", PQ_LINES, "pq"),
        )
        pool.submit(_save_short, folder).result()
    huge, record, tenth, pq = (future.result() for future in saving)
    yield from _short(folder, authority, strict)

    long, mib, base = beside_floor("verify", record)
    every_core = "Ed25519 on every core"
    yield Row("`verify`, 100,000 lines", LINES / long, "lines/s", every_core, base, at_least=0.8)
    yield Row("Its largest process", mib, "MiB", "limit", 100, at_most=1)
    yield Row("Its time", long, "s", "10,000 lines", seconds("verify", tenth, status=3), at_most=12)
    took, _, base = beside_floor("verify", pq, twice=True)
    rate = PQ_LINES / took
    yield Row("`verify` with ML-DSA, 20,000 lines", rate, "lines/s", "both on every core", base, at_least=0.8)

    yield from _extremes(folder, huge, long)

    took, mib, base = beside_floor("verify", folder / "long-witnessed.jsonl", *strict)
    rate = 1.5 * LINES / took
    yield Row("`verify --strict`, with 50,000 statements", rate, "signatures/s", every_core, base, at_least=0.8)
    yield Row("Its largest process", mib, "MiB", "limit", 100, at_most=1)
    yield from _asking(folder, pins)

    (folder / "key").write_text(FINGERPRINT_KEY.hex())
    (folder / "value").write_text('{"line": 2}')
    reveal = "--seq", "2", "--value", folder / "value", "--fingerprint-key", folder / "key"
    commands: dict[str, Command] = {
        "`show`": ("show", record),
        "`export`": ("export", record, "-o", folder / "export"),
        "`export --format csv`": ("export", record, "--format", "csv"),
        "`reveal`": ("reveal", record, *reveal),
    }
    for name, command in commands.items():
        yield Row(f"{name}, 100,000 lines", seconds(*command, status=0), "s", "`verify`", long, at_most=2)

    report = partial(seconds_and_mib, "report", "-o", folder / "report.html", status=0)
    larger = report(record)
    yield Row("`report`, 100,000 lines", larger[0], "s", "`verify`", long, at_most=2)
    yield from _tenfold("The same", larger, "10,000 lines", report(tenth))
    half = folder / "many/half"
    yield from _tenfold("`report`, 5,000 records", report(half), "500", report(half / "tenth"))

    for name, status in (("verify", 3), ("ls", 0)):
        rate = SHORT_RECORDS * 10 / seconds(name, folder / "many", status=status)
        yield Row(
            f"`{name}`, 10,000 records of 10 lines", rate, "lines/s", "one long record", LINES / long, at_least=0.5
        )


def _tenfold(work: str, large: tuple[float, float], against: str, small: tuple[float, float]) -> Iterator[Row]:
    """Buffers and caches of fixed size are still filling at the smaller size."""
    yield Row(work, large[0], "s", against, small[0], at_most=12)
    yield Row("Its largest process", large[1], "MiB", against, small[1], at_most=min(1.5, 100 / small[1]))


def _asking(folder: Path, pins: Command) -> Iterator[Row]:
    """A real witness, whose memory is filled directly: one record's statements, and many sessions of other keys."""
    (home := folder / "witness").mkdir()
    (home / SEED_FILE).write_text(seed("witness").hex())
    records = [folder / f"{name}-witnessed.jsonl" for name in ("long", "tenth")]
    keys = {count: key_of(f"of {count} sessions").public_key for count in (LINES, LINES // 10)}
    with Processes() as processes:
        witness = Witness(processes, home)
        signed = (line for one in records for line in read_lines(companion(str(one), names.STATEMENTS_SUFFIX)))
        remembered = ((*Head.read(one), parse_time(one["witnessed_at"]), one["sig"]) for one in signed)
        others = ((key, fp := seed(str(n)).hex(), 1, fp, n, "") for count, key in keys.items() for n in range(count))
        with closing(sqlite3.connect(home / "witness.sqlite")) as memory, memory:
            memory.executemany(
                "INSERT INTO recorderd_statements VALUES (?, ?, ?, ?, ?, '', ?)", chain(remembered, others)
            )
        asking = "verify", "--ask-witness", witness.url, "--witness-token", witness.token
        large, small = (seconds_and_mib(*asking, *pins, record, status=3) for record in records)
        yield from _tenfold("`verify --ask-witness`, 50,000 statements", large, "5,000", small)
        (empty := folder / "empty").mkdir()
        large, small = (seconds_and_mib(*asking, *pins[2:], "--key", key, empty, status=1) for key in keys.values())
        yield from _tenfold("`verify --ask-witness`, 100,000 sessions that a folder lacks", large, "10,000", small)


def _extremes(folder: Path, huge: Path, usual: float) -> Iterator[Row]:
    tiny = _save(folder, "of10", 10)
    bare, took = medians(process(BARE_PYTHON), process((RECORDERD, "verify", tiny)), times=9)
    yield Row("`verify`, 10 lines", took * 1000, "ms", "`python -c pass`", bare * 1000, at_most=20)
    took, mib = seconds_and_mib("verify", huge, status=3)
    yield Row("`verify`, a million lines", took, "s", "100,000", usual, at_most=12)
    yield Row("Its largest process", mib, "MiB", "limit", 100, at_most=1)
    huge.unlink()


def _short(folder: Path, authority: Authority, strict: Command) -> Iterator[Row]:
    forger = session("short", 47).ask("Curl").close()
    plain, vouched = forger.save(folder), forger.witnessed().stamped(authority).save(folder, "vouched")
    works = (RECORDERD, "verify", plain), (RECORDERD, "verify", vouched, *strict)
    bare, *took = medians(process(BARE_PYTHON), *(process(work, status=3) for work in works), times=15)
    for name, figure in zip(("`verify`", "`verify --strict`"), took, strict=True):
        yield Row(f"{name}, 50 lines", figure * 1000, "ms", "`python -c pass`", bare * 1000, at_most=20)
