"""The checker and the auditor's commands, as whole processes, on records of the daemon's shape."""

import os
import random
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from nacl import bindings
from pqcrypto.sign import ml_dsa_65

from bench.harness import BARE_PYTHON, RECORDERD, Command, Row, medians, peak_mib, process, timed
from recorderd.audit.verify.parallel import core_count
from recorderd_format import names
from recorderd_format.signing import PqSigningKey, decode
from recorderd_tsa.authority import Authority
from tests.support.forger import FINGERPRINT_KEY, RECORDER, WITNESS, Forger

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


def beside_floor(*args: str | Path, twice: bool = False) -> tuple[float, float]:
    """The seconds of a check that exits 3, and the floor: medians of three, in turns."""
    took, floors = zip(*((seconds(*args, status=3), floor(twice=twice)) for _ in range(3)), strict=True)
    return median(took), median(floors)


def rows(folder: Path) -> Iterator[Row]:
    authority = Authority(folder / "authority")
    pins = "--key", RECORDER.public_key, "--witness-key", WITNESS.public_key
    strict = "--strict", *pins, "--ca-file", authority.root_pem
    yield from _short(folder, authority, strict)

    forger = session("long", LINES)
    record = forger.save(folder)
    long, base = beside_floor("verify", record)
    every_core = "Ed25519 on every core"
    yield Row("`verify`, 100,000 lines", LINES / long, "lines/s", every_core, base, at_least=0.65)
    tenth = seconds("verify", session("tenth", LINES // 10).save(folder), status=3)
    yield Row("The same", long, "s", "10,000 lines", tenth, at_most=12)
    took, base = beside_floor("verify", session("pq", PQ_LINES, "pq").save(folder), twice=True)
    rate = PQ_LINES / took
    yield Row("`verify` with ML-DSA, 20,000 lines", rate, "lines/s", "both on every core", base, at_least=0.65)

    yield from _extremes(folder, long)

    counts = range(2, LINES + 1, 2)
    witnessed = forger.witnessed(counts=counts).stamped(authority).save(folder, "witnessed")
    took, base = beside_floor("verify", witnessed, *strict)
    rate = (LINES + len(counts)) / took
    yield Row("`verify --strict`, with 50,000 statements", rate, "signatures/s", every_core, base, at_least=0.65)
    yield Row(
        "Its largest process", peak_mib((RECORDERD, "verify", witnessed, *strict)), "MiB", "limit", 100, at_most=1
    )

    (folder / "key").write_text(FINGERPRINT_KEY.hex())
    (folder / "value").write_text('{"line": 2}')
    reveal = "--seq", "2", "--value", folder / "value", "--fingerprint-key", folder / "key"
    commands: dict[str, Command] = {
        "`show`": ("show", record),
        "`report`": ("report", record, "-o", folder / "report.html"),
        "`export`": ("export", record, "-o", folder / "export"),
        "`export --format csv`": ("export", record, "--format", "csv"),
        "`reveal`": ("reveal", record, *reveal),
    }
    for name, command in commands.items():
        yield Row(f"{name}, 100,000 lines", seconds(*command, status=0), "s", "`verify`", long, at_most=2)

    for number in range(SHORT_RECORDS):
        session(f"s{number}", 10).save(folder / "many")
    for name, status in (("verify", 3), ("ls", 0)):
        rate = SHORT_RECORDS * 10 / seconds(name, folder / "many", status=status)
        yield Row(
            f"`{name}`, 10,000 records of 10 lines", rate, "lines/s", "one long record", LINES / long, at_least=0.5
        )


def _extremes(folder: Path, usual: float) -> Iterator[Row]:
    tiny, huge = (session(f"of{lines}", lines).save(folder) for lines in (10, 10 * LINES))
    bare, took = medians(process(BARE_PYTHON), process((RECORDERD, "verify", tiny)), times=9)
    yield Row("`verify`, 10 lines", took * 1000, "ms", "`python -c pass`", bare * 1000, at_most=20)
    yield Row("`verify`, a million lines", seconds("verify", huge, status=3), "s", "100,000", usual, at_most=12)
    yield Row("Its largest process", peak_mib((RECORDERD, "verify", huge)), "MiB", "limit", 100, at_most=1)
    huge.unlink()


def _short(folder: Path, authority: Authority, strict: Command) -> Iterator[Row]:
    forger = session("short", 47).ask("Curl").close()
    plain, vouched = forger.save(folder), forger.witnessed().stamped(authority).save(folder, "vouched")
    works = (RECORDERD, "verify", plain), (RECORDERD, "verify", vouched, *strict)
    bare, *took = medians(process(BARE_PYTHON), *(process(work, status=3) for work in works), times=15)
    for name, figure in zip(("`verify`", "`verify --strict`"), took, strict=True):
        yield Row(f"{name}, 50 lines", figure * 1000, "ms", "`python -c pass`", bare * 1000, at_most=20)
