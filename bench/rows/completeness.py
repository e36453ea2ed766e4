"""The check of a session against the calls that passed its gateway."""

from collections.abc import Iterator
from pathlib import Path

from bench.harness import RECORDERD, Row, peak_mib
from bench.rows.audit import seconds, session
from recorderd_format import names
from recorderd_format.model_reports import ModelCalled, ModelReport, Tokens, ToolIssued, ToolReturned, line_of
from tests.support.forger import BoundaryForger

CALLS = 20_000
_LINES_OF_A_CALL = 5


def relayed(folder: Path, calls: int, runtime: str) -> Path:
    """A session whose calls were all reported. Gemini CLI's are the slowest to match, since they have no ids."""
    boundary = BoundaryForger()
    sensor = {names.SENSOR: "gateway", names.KINDS: names.MODELS, names.WATCH: "1"}
    own = boundary.add(names.SENSOR_STARTED, labels=sensor).begin()
    for number in range(calls):
        use_id = f"issued-{number}"
        own.call("Bash", input={"command": number}, use_id="" if runtime == "gemini" else use_id)
        given = own.fingerprinter(own.input)[0]
        reports: list[ModelReport] = [
            ModelCalled(model="m", provider="p", request=given, answer=given, tokens=Tokens(9, 5), runtime=runtime),
            ToolIssued(id=use_id, name="Bash", input=given, runtime=runtime),
            ToolReturned(id=use_id, result="ran"),
        ]
        for fields, labels in map(line_of, reports):
            boundary.add(**fields, labels=labels)
    boundary.add(names.SENSOR_STOPPED, labels=sensor).end(own.close()).save(folder)
    return Path(own.save(folder))


def rows(folder: Path) -> Iterator[Row]:
    record = relayed(folder / "all", CALLS, "gemini")
    took = seconds("verify", record, status=0)
    plain = seconds("verify", session("plain", _LINES_OF_A_CALL * CALLS).save(folder), status=3)
    yield Row(f"`verify`, {CALLS:,} calls behind a gateway", took, "s", "as many lines without", plain, at_most=2)
    tenth = seconds("verify", relayed(folder / "tenth", CALLS // 10, "gemini"), status=0)
    yield Row("The same", took, "s", "a tenth of them", tenth, at_most=12)
    yield Row("Its largest process", peak_mib((RECORDERD, "verify", record)), "MiB", "limit", 100, at_most=1)
