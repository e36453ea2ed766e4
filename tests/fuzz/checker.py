"""The checker, and all that shows its verdict."""

import json
import re
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

from recorderd.audit.verify.line import _decode_fast, _decode_general
from recorderd.cli.main import main
from recorderd_format import names
from recorderd_format.errors import BadData
from recorderd_format.lines import sign_line
from recorderd_tsa.authority import Authority
from tests.fuzz.target import as_lines, target
from tests.support.forger import POLICY, RECORDER, BoundaryForger, Forger

RECORD = Path("records/s.jsonl")
COMMANDS = [
    ["verify", RECORD],
    ["verify", RECORD.parent, "--json", "--max-lag", "1", "--full-coverage", "--require-end"],
    ["show", RECORD],
    ["show", RECORD, "--json"],
    ["ls", RECORD.parent, "--label", "a=b", "--path", "a"],
    ["ls", RECORD.parent],
    ["export", RECORD, "--format", "csv"],
    ["report", RECORD, "-o", "report.html"],
    ["events", RECORD.parent],
]


def signed(record):
    lines, head = [], names.GENESIS
    for raw in record.split(b"\n"):
        with suppress(ValueError, TypeError, RecursionError):
            body = {**json.loads(raw), "seq": len(lines), "prev": head}
            line, head = sign_line({name: body[name] for name in body.keys() - {"hash", "sig"}}, RECORDER)
            lines.append(line)
    return b"".join(lines)


def output_of(*words, statuses=(0, 1, 3)):
    """Of a command, which must end with one of its statuses and send the terminal no control character."""
    with open("output", "w+", encoding="utf-8", newline="") as file, redirect_stdout(file), redirect_stderr(file):
        try:
            main([*map(str, words)])
        except SystemExit as exit:
            status = exit.code or 0
        file.seek(0)
        output = file.read().replace("\r\n", "\n")
    assert status in statuses, output
    assert not re.search("[\\0-\\x08\\x0b-\\x1f\\x7f-\\x9f]", output), output
    return output


def seeds():
    marks = {names.LOST: 1, names.LATE: True, names.CLOSED_BY: "run", names.CLOCK_BACK_MS: 5, names.MODEL: "m"}
    forger = Forger(policy={**POLICY, "labels": {"a": "b"}}, labels={names.SUCCESSOR: "keys", names.SANDBOX: "x"})
    forger.call("Curl", paths=["a"], agent={"id": "a", "type": "b"}, duration_ms=1).close(labels=marks)
    forger.witnessed(counts=[1, 6]).stamped(Authority(Path("authority")), [1])
    forger.batched(Authority(Path("authority")), [6])
    companions = map(as_lines, (forger.statements, forger.tokens, forger.proofs))
    whole = b"\0".join([b"".join(forger.raws), *companions])
    for mode in range(2 * len(COMMANDS)):
        yield bytes([mode]) + (whole.partition(b"\0")[0] if mode & 1 else whole)
    run = BoundaryForger().saw("read", "/etc/shadow").saw("connect", host="a.example", address="192.0.2.1", port=443)
    for mode in range(1, 2 * len(COMMANDS), 2):
        yield bytes([mode]) + b"".join(run.raws)


@target(seeds)
def records(data):
    """A mode byte, then a record and its three companions, separated by NUL.

    With an odd mode the lines are chained and signed again, as their owner could do, to get past the signatures.
    """
    mode = data[0] if data else 0
    record, *companions = [*data[1:].split(b"\0"), b"", b"", b""]
    record = signed(record) if mode & 1 else record
    for raw in record.split(b"\n"):
        if usual := _decode_fast(raw):
            try:
                assert usual == _decode_general(raw), "the two ways to read a line disagree"
            except BadData as error:
                raise AssertionError("only the quick way accepts this line") from error
    RECORD.parent.mkdir(exist_ok=True)
    for suffix, content in zip((names.RECORD_SUFFIX, *names.COMPANION_SUFFIXES), (record, *companions), strict=False):
        RECORD.with_suffix(suffix).write_bytes(content)
    assert output_of(*COMMANDS[mode // 2 % len(COMMANDS)]).replace("\n", "").isprintable()
