"""What the default rules change wrongly and what they miss, beside detect-secrets, and their time on hostile text."""

import time
from collections.abc import Iterator
from pathlib import Path

from bench import redaction
from bench.harness import ROOT, Row
from tests.support.secrets import read_cases

_SAMPLE_BYTES = 4_000_000
_SECRETS = {"held-out.jsonl": 0.95, "cases.jsonl": 1}
# Each is repeated, and makes one rule start again and again.
_HOSTILE = {
    "names": "password = x\n",
    "names without spaces": "password=",
    "open quotes": 'token="a ',
    "key headers": "-----BEGIN PRIVATE KEY-----",
    "addresses": "://a:b@",
    "token prefixes": "eyJ0a.sk-",
    "flags": "mysql -p ",
    "backslashes": "\\",
}


def _wrong_changes() -> Iterator[Row]:
    files = redaction.sources(tuning=False)
    lines, changed = redaction.line_count(files), list(redaction.changed_lines(files))
    work = f"Lines changed in {sum(map(len, files.values())) / 1e6:.0f} MB of source ({len(changed)} of {lines:,})"
    yield Row(work, 1e6 * len(changed) / lines, "in a million", "one in 20,000", 50, at_most=1)
    sample = redaction.sample(files, _SAMPLE_BYTES)
    ours, lines = sum(path in sample for path, _, _ in changed), redaction.line_count(sample)
    theirs = sum(len({line for line, _ in found}) for found in redaction.peer_findings(list(sample)))
    yield Row(f"The same in a sample of {lines:,} lines", ours, "lines", "detect-secrets", theirs)


def _removed(folder: Path) -> Iterator[Row]:
    for name, share in _SECRETS.items():
        if (path := ROOT / "tests/data/redaction" / name).exists():
            cases = read_cases(path)
            count = sum(len(case["gone"]) for case in cases)
            ours, theirs = count - len(redaction.left_by_us(cases)), count - redaction.left_by_peer(cases, folder)
            yield Row(f"Secrets removed of `{name}`", ours, "secrets", "all", count, at_least=share)
            yield Row("The same", 100 * ours / count, "%", "detect-secrets", 100 * theirs / count)


def _seconds(piece: str, size: int) -> float:
    started = time.process_time()
    redaction.redacted([piece * (size // len(piece))])
    return time.process_time() - started


def rows(folder: Path) -> Iterator[Row]:
    yield from _wrong_changes()
    yield from _removed(folder)
    for name, piece in _HOSTILE.items():
        yield Row(f"10 MB of {name}", _seconds(piece, 10**7), "s", "1 MB", _seconds(piece, 10**6), at_most=15)
