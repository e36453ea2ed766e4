"""Numbers that an evaluator attaches to a run. Once recorded, one never changes."""

import json
import math
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from recorderd_format import limits
from recorderd_format.errors import BadData, Prefixed
from recorderd_journal.appender import timestamp
from recorderd_journal.folder import StrPath
from recorderd_journal.hashes import content_key
from recorderd_journal.index import index_log
from recorderd_journal.index.database import IndexDatabase, conditions
from recorderd_journal.index.run_rows import Row

_NAME = r"^[A-Za-z][A-Za-z0-9_.-]{0,127}$(?!\n)"


class Metric(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """A number measured of a run."""

    run_id: Annotated[str, Meta(min_length=1, max_length=200)]
    name: Annotated[str, Meta(pattern=_NAME)]
    value: float
    direction: Literal["maximize", "minimize"]
    unit: Annotated[str, Meta(min_length=1, max_length=64)]
    source: Annotated[str, Meta(min_length=1, max_length=128)]
    scope: Literal["case", "run", "eval"] = "run"
    metadata: dict[str, Any] = {}
    idempotency_key: Annotated[str, Meta(min_length=1, max_length=200)] | None = None


def metric_schema() -> Row:
    return {**msgspec.json.schema(Metric)["$defs"]["Metric"], "additionalProperties": False}


def checked(given: Metric | Mapping[str, Any]) -> Row:
    """The row that a metric is stored as."""
    fields = msgspec.structs.asdict(given) if isinstance(given, Metric) else dict(given)
    for name in ("run_id", "name", "direction", "unit", "source", "scope"):
        if isinstance(value := fields.get(name), str):
            value = unicodedata.normalize("NFC", value.strip())  # or two sources that look alike would be kept apart
            fields[name] = value.lower() if name in ("direction", "scope") else value
    with Prefixed("not a metric: ", ValueError, TypeError, msgspec.ValidationError):
        row = msgspec.structs.asdict(msgspec.convert(fields, Metric))
        row["metadata"] = json.dumps(row["metadata"], allow_nan=False, sort_keys=True, separators=(",", ":"))
        msgspec.json.encode(row)  # refuses half a surrogate pair, as SQLite would later
    if not math.isfinite(row["value"]):
        raise BadData("not a metric: its value must be finite")
    if len(row["metadata"]) > limits.METRIC_METADATA_BYTES:
        raise BadData(f"a metric's metadata may take {limits.METRIC_METADATA_BYTES:,} bytes as JSON; this takes more")
    slot = {name: row[name] for name in ("run_id", "name", "source", "scope")}
    return {**row, "idempotency_key": row["idempotency_key"] or f"metric_{content_key(slot)}"}


def read_metrics(path: StrPath) -> list[Row]:
    """The checked rows of a file that has one JSON object a line."""
    rows, room = [], limits.METRIC_IMPORT_BYTES
    with Path(path).open("rb") as file:
        data = file.read(room + 1)
    if len(data) > room:
        raise BadData(f"{path} is larger than {room // limits.MIB} MiB; import it in parts")
    try:
        lines = data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    except UnicodeDecodeError:
        raise BadData(f"{path} is not UTF-8; save it as UTF-8") from None
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                rows.append(checked(msgspec.json.decode(line, type=dict[str, Any])))
            except msgspec.DecodeError as error:
                raise BadData(f"{path}, line {number}: each line must be one JSON object ({error})") from None
            except BadData as error:
                raise BadData(f"{path}, line {number}: {error}") from None
    if not rows:
        raise BadData(f"{path} holds no metrics")
    return rows


def record(db: IndexDatabase, harness: str | None, rows: list[Row]) -> Row:
    """All of the rows or none. With no harness named, it is that of the first row's run."""

    def check() -> tuple[str, list[Row]]:
        key = db.harness_key(harness) if harness or not rows else _harness_of(db, rows[0]["run_id"])
        return key, _new_among(db, key, rows)

    # Holding the index log keeps any other batch from slipping in between the check and the write.
    with index_log.IndexLog(db.trace_dir) as log:
        key, new = db.ask(check)
        if new:
            shared = {"harness_key": key, "recorded_at": timestamp()}
            log.add("metrics", [[shared | row for row in new]])
    return {"harness_key": key, "received": len(rows), "inserted": len(new), "duplicates": len(rows) - len(new)}


def _harness_of(db: IndexDatabase, run_id: str) -> str:
    for run in db.rows("SELECT harness_key FROM runs WHERE run_id = :run_id", run_id=run_id):
        return str(run["harness_key"])
    raise BadData(f"there is no run '{run_id}' in {db.trace_dir}, so no metric was recorded")


def _new_among(db: IndexDatabase, key: str, rows: Iterable[Row]) -> list[Row]:
    new: dict[str, Row] = {}
    lookup = f"SELECT {', '.join(Metric.__struct_fields__)} FROM metrics WHERE idempotency_key = :key"
    for row in rows:
        if _harness_of(db, row["run_id"]) != key:
            raise BadData(f"run '{row['run_id']}' is not of the harness '{key}', so no metric was recorded")
        own_key = row["idempotency_key"]
        [earlier] = db.rows(lookup, key=own_key) or [new.setdefault(own_key, row)]
        if differing := [name for name in row if row[name] != earlier[name]]:
            raise BadData(
                f"the key '{own_key}' ({row['name']} of {row['run_id']}) is taken by a metric with another "
                f"{' and '.join(differing)}, so none was recorded; give a repeated observation its own idempotency_key"
            )
    return list(new.values())


_OF_RUNS = {
    "run_id": "run_id = :run_id",
    "model": "model = :model",
    "since": "finished_at >= :since",
    "until": "finished_at <= :until",
}
_OF_METRICS = {**_OF_RUNS, "name": "name = :name", "source": "source = :source", "scope": "scope = :scope"}
_KIND = "name, source, scope, unit, direction"  # metrics that differ in one of these do not measure the same thing
_ARM = "harness_version_hash AS version, iif(off_spec_swap, model_path, NULL) AS swapped_path"


def compared(db: IndexDatabase, key: str, left: str, right: str) -> list[Row]:
    """Each kind of metric that either version has. `better` names the side whose mean is, if one's is."""
    rows = db.rows(
        f"""SELECT {_KIND},
            count(*) FILTER (WHERE is_left) AS left_count, avg(value) FILTER (WHERE is_left) AS left_mean,
            count(*) FILTER (WHERE is_right) AS right_count, avg(value) FILTER (WHERE is_right) AS right_mean
        FROM metrics JOIN (
            SELECT run_id, harness_version_hash = :left AS is_left, harness_version_hash = :right AS is_right
            FROM runs WHERE harness_key = :key AND NOT off_spec_swap
        ) USING (run_id) WHERE is_left OR is_right GROUP BY {_KIND} ORDER BY {_KIND}""",
        key=key,
        left=left,
        right=right,
    )
    for row in rows:
        row["delta"] = row["better"] = None
        if row["left_count"] and row["right_count"]:
            row["delta"] = row["right_mean"] - row["left_mean"]
            if not math.isclose(row["right_mean"], row["left_mean"]):
                row["better"] = "right" if (row["delta"] > 0) == (row["direction"] == "maximize") else "left"
    return rows


def listing(db: IndexDatabase, key: str, limit: int, **filters: str | None) -> Row:
    """The aggregates cover every metric that passes the filters, whatever the limit."""
    # LEFT: a metric outlives a journal that was deleted by hand.
    chosen = f"""FROM metrics LEFT JOIN runs USING (run_id)
        WHERE metrics.harness_key = :key AND {conditions(_OF_METRICS, filters)}"""
    metrics = db.rows(
        f"""SELECT metrics.id, idempotency_key, run_id, name, value, direction, unit, source, scope, recorded_at,
            finished_at AS run_finished_at, harness_version_hash AS behavior_hash, model, metadata
        {chosen} ORDER BY finished_at DESC, metrics.id DESC LIMIT :limit""",
        key=key,
        limit=limit,
        **filters,
    )
    for metric in metrics:
        metric["metadata"] = msgspec.json.decode(metric["metadata"])
    aggregates = db.rows(
        f"""WITH population AS (
            SELECT {_ARM}, count(*) AS size FROM runs WHERE harness_key = :key AND {conditions(_OF_RUNS, filters)}
            GROUP BY 1, 2
        ), measured AS (
            SELECT {_ARM}, {_KIND}, count(*) AS samples, count(DISTINCT run_id) AS observed,
                avg(value) AS mean, min(value) AS min, max(value) AS max
            {chosen} GROUP BY 1, 2, {_KIND}
        )
        SELECT measured.version, measured.swapped_path, {_KIND}, samples AS sample_count,
            observed AS observed_run_count,
            iif(scope = 'eval', samples, coalesce(size, observed)) AS population_count,
            iif(scope = 'eval', 0, coalesce(size, observed) - observed) AS missing_value_count, mean, min, max
        FROM measured LEFT JOIN population
            ON population.version = measured.version AND population.swapped_path IS measured.swapped_path
        ORDER BY {_KIND}, 1, 2""",
        key=key,
        **filters,
    )
    return {"harness_key": key, "metrics": metrics, "aggregates": aggregates}
