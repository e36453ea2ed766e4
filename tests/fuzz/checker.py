"""Fuzzes the checker and all that shows its verdict. Not part of the test suite: it needs `pip install atheris`.

    python -m tests.fuzz.checker -max_total_time=120

An input is a mode byte, then a record, its statements and its tokens, separated by NUL. With an odd mode the record's
lines are chained and signed again, as its owner could do, so that the fuzzer gets past the signatures.
"""

import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["recorderd", "recorderd_format"]):
    from click.testing import CliRunner

    import recorderd.cli.export
    import recorderd.cli.ls
    import recorderd.cli.report
    import recorderd.cli.show
    import recorderd.cli.verify  # noqa: F401
    from recorderd.audit.verify.line import _decode_fast, _decode_general
    from recorderd.cli.main import main
    from recorderd_format import names
    from recorderd_format.errors import BadData
    from recorderd_format.lines import sign_line
    from recorderd_tsa.authority import Authority
    from tests.support.forger import POLICY, RECORDER, Forger

HOME = Path(tempfile.mkdtemp(prefix="fuzz-checker-"))
RECORD = HOME / "records/s.jsonl"
COMMANDS = [
    ["verify", RECORD],
    ["verify", RECORD.parent, "--json", "--max-lag", "1", "--full-coverage", "--require-end"],
    ["show", RECORD],
    ["show", RECORD, "--json"],
    ["ls", RECORD.parent, "--label", "a=b", "--path", "a"],
    ["ls", RECORD.parent],
    ["export", RECORD, "--format", "csv"],
    ["report", RECORD, "-o", HOME / "report.html"],
]


def signed(record):
    lines, head = [], names.GENESIS
    for raw in record.split(b"\n"):
        with suppress(ValueError, TypeError, RecursionError):
            body = {**json.loads(raw), "seq": len(lines), "prev": head}
            line, head = sign_line({name: body[name] for name in body.keys() - {"hash", "sig"}}, RECORDER)
            lines.append(line)
    return b"".join(lines)


def check(data):
    mode = data[0] if data else 0
    record, statements, tokens, *_ = [*data[1:].split(b"\0"), b"", b""]
    record = signed(record) if mode & 1 else record
    for raw in record.split(b"\n"):
        if usual := _decode_fast(raw):
            try:
                assert usual == _decode_general(raw), "the two ways to read a line disagree"
            except BadData as error:
                raise AssertionError("only the quick way accepts this line") from error
    for suffix, content in (
        (".jsonl", record),
        (names.STATEMENTS_SUFFIX, statements),
        (names.TIMESTAMPS_SUFFIX, tokens),
    ):
        RECORD.with_suffix(suffix).write_bytes(content)
    done = CliRunner().invoke(main, [*map(str, COMMANDS[mode // 2 % len(COMMANDS)])], catch_exceptions=False)
    assert done.exit_code in (0, 1, 3), done.output
    assert done.output.replace("\n", "").isprintable()


def seeds():
    marks = {names.LOST: 1, names.LATE: True, names.CLOSED_BY: "run", names.CLOCK_BACK_MS: 5, names.MODEL: "m"}
    forger = Forger(policy={**POLICY, "labels": {"a": "b"}}, labels={names.SUCCESSOR: "keys", names.SANDBOX: "x"})
    forger.call("Curl", paths=["a"], agent={"id": "a", "type": "b"}, duration_ms=1).close(labels=marks)
    forger.witnessed(counts=[1, 6]).stamped(Authority(HOME / "authority"), [1])
    companions = ("\n".join(map(json.dumps, lines)).encode() for lines in (forger.statements, forger.tokens))
    whole = b"\0".join([b"".join(forger.raws), *companions])
    for mode in range(2 * len(COMMANDS)):
        yield bytes([mode]) + (whole.partition(b"\0")[0] if mode & 1 else whole)


if __name__ == "__main__":
    for folder in (RECORD.parent, HOME / "corpus"):
        folder.mkdir()
    for number, seed in enumerate(seeds()):
        (HOME / f"corpus/{number}").write_bytes(seed)
    atheris.Setup([sys.argv[0], f"-artifact_prefix={HOME}/", *sys.argv[1:], str(HOME / "corpus")], check)
    atheris.Fuzz()
