"""Every record of an honest fleet passes the strict check. SOAK_SESSIONS and SOAK_SEED change the soak."""

import os
from collections.abc import Iterator
from pathlib import Path

from bench.harness import Row
from bench.soak import Outcome, burst, soak
from recorderd_format.limits import STRICT_LAG_SECONDS

_SESSIONS = 2000
_A_SECOND = 20  # sessions that start


def rows(folder: Path) -> Iterator[Row]:
    sessions, seed = int(os.environ.get("SOAK_SESSIONS", _SESSIONS)), int(os.environ.get("SOAK_SEED", 1))
    few = min(300, sessions)
    yield from _rows(f"{few} sessions at once, the authority takes 200 ms", burst(folder / "slow", few, delay=0.2))
    work = f"{sessions:,} sessions at once, the authority takes 50 requests a second"
    yield from _rows(work, burst(folder / "limited", sessions, rate=50))
    outcome = soak(folder / "soak", sessions, max(30, sessions / _A_SECOND), seed)
    yield from _rows(f"Soak of {sessions:,} sessions, seed {seed}", outcome)


def _rows(work: str, outcome: Outcome) -> Iterator[Row]:
    yield Row(f"{work}: pass `--strict`", outcome.passed, "records", "all", outcome.records, at_least=1)
    yield Row("Longest wait for a statement", outcome.longest_lag, "s", "the lag", STRICT_LAG_SECONDS, at_most=1)
    yield Row("Requests to the authority", outcome.tokens, "requests", "one a second", outcome.seconds)
