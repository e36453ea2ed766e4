"""How a harness does, version by version. A run whose model an operator swapped is no sample of its version."""

from recorderd_format.errors import BadData
from recorderd_format.text import some
from recorderd_journal.hook_events import ENDED, OPEN
from recorderd_journal.index import metrics
from recorderd_journal.index.database import IndexDatabase
from recorderd_journal.index.run_rows import Row
from recorderd_journal.index.schema import RUN_COLUMNS
from recorderd_journal.index.turns import API_ERROR, INTERRUPTED

ENOUGH_RUNS = 5  # on each side of a comparison
_TOP = 10  # failure signatures of each kind
_RECENT = 5

# NULL for a session that has no verdict, which leaves it out of a rate. No session can count as a success, so one that
# went wrong is left out too, and is only listed among the failures.
_SUCCEEDED = f"iif(status IN ('{ENDED}', '{OPEN}', '{API_ERROR}', '{INTERRUPTED}'), NULL, status = 'success')"
_FAILED = f"status NOT IN ('{ENDED}', '{OPEN}', 'success')"
# Each mean is over the runs whose figure is known, and NULL if there are none.
_COSTS = """avg(cost_usd) AS avg_cost_usd, count(*) - count(cost_usd) AS runs_without_cost,
    sum(cost_source IN ('estimated', 'mixed')) AS runs_with_estimated_cost,
    avg(input_tokens + cache_read_tokens + cache_write_tokens) AS avg_prompt_tokens,
    avg(output_tokens) AS avg_output_tokens"""
_ALL_RUNS = "harness_key = :key"
_SAMPLES = "harness_key = :key AND harness_version_hash = :version AND NOT off_spec_swap"
_FIGURES = f"""count(*) AS runs, sum(status = 'success') AS successes, avg({_SUCCEEDED}) AS success_rate,
    {_COSTS}"""
_NO_OUTCOMES = {"labelled_runs": 0, "successes": 0, "failures": 0, "outcome_success_rate": 0.0}
_NO_COSTS = {
    **dict.fromkeys(("avg_cost_usd", "avg_prompt_tokens", "avg_output_tokens")),
    **dict.fromkeys(("runs_without_cost", "runs_with_estimated_cost"), 0),
}
_NO_SAMPLES = {"runs": 0, "successes": 0, "success_rate": 0.0, **_NO_COSTS, "avg_turns": 0.0}
_COMPARED = ("runs", "success_rate", "avg_cost_usd", "avg_turns", "avg_prompt_tokens", "avg_output_tokens")


def summary(db: IndexDatabase, key: str, *, include_swapped: bool = False) -> Row:
    [name] = db.rows(f"SELECT harness_name, max(started_at) FROM runs WHERE {_ALL_RUNS}", key=key)
    [totals] = db.rows(
        f"""SELECT count(*) AS total_runs, avg({_SUCCEEDED}) AS success_rate, {_COSTS},
        avg(turns) AS avg_turns, count(*) - count({_SUCCEEDED}) AS runs_without_verdict FROM runs WHERE {_ALL_RUNS}""",
        key=key,
    )
    if not totals["runs_without_verdict"]:  # hiveloom has no such runs, and no such field
        del totals["runs_without_verdict"]
    paths = db.rows(
        f"""SELECT harness_version_hash AS version, model_path, {_FIGURES} FROM runs
        WHERE {_ALL_RUNS} AND instr(model_path, '>') GROUP BY 1, 2 ORDER BY runs DESC, 1, 2""",
        key=key,
    )
    return {
        "harness_key": key,
        "harness_name": name["harness_name"] or key,
        **totals,
        "versions": versions(db, key, include_swapped=include_swapped),
        "failure_signatures": _most_frequent(_failures(db, _ALL_RUNS, key=key)),
        "playbooks": _playbooks(db, key),
        "model_paths": paths,
        "recent_failures": _recent_failures(db, key),
        # hiveloom's labels of real-world outcomes are in no journal; record such things as metrics.
        "outcomes": {"harness_key": key, **_NO_OUTCOMES},
    }


def versions(db: IndexDatabase, key: str, *, include_swapped: bool = False) -> list[Row]:
    by_version: dict[str, Row] = {}
    for group in db.rows(
        f"""SELECT harness_version_hash AS version, off_spec_swap AND :hold_out AS held_out, {_FIGURES},
        avg(turns) AS avg_turns FROM runs WHERE {_ALL_RUNS} GROUP BY 1, 2""",
        key=key,
        hold_out=not include_swapped,
    ):
        row = by_version.setdefault(group["version"], {"version": group["version"], **_NO_SAMPLES, "swapped_runs": 0})
        row.update({"swapped_runs": group["runs"]} if group.pop("held_out") else group)
    return sorted(by_version.values(), key=lambda row: -row["runs"])


def compare(db: IndexDatabase, key: str, left: str, right: str) -> Row:
    known = versions(db, key)
    sides = [_version_named(db, known, name) for name in (left, right)]
    failures = [_failures(db, _SAMPLES, key=key, version=side["version"]) for side in sides]
    before, after = ({verdict["feedback"] for verdict in side["verdicts"]} for side in failures)
    return {
        "harness_key": key,
        "left": {**sides[0], "failures": _most_frequent(failures[0])},
        "right": {**sides[1], "failures": _most_frequent(failures[1])},
        "delta": {name: _change(*(side[name] for side in sides)) for name in _COMPARED},
        "metrics": metrics.compared(db, key, *(side["version"] for side in sides)),
        "fixed_failures": sorted(before - after),
        "new_failures": sorted(after - before),
        "underpowered": any(side["runs"] < ENOUGH_RUNS for side in sides),
    }


def _change(left: float | None, right: float | None) -> float | None:
    return None if left is None or right is None else right - left


def _version_named(db: IndexDatabase, known: list[Row], name: str) -> Row:
    """By the start of its hash, or of the id of one of its runs."""
    run = db.rows("SELECT harness_version_hash FROM runs WHERE run_id = :name", name=name)
    start = run[0]["harness_version_hash"] if run else name.strip().lower()
    matches = [row for row in known if row["version"] == start]
    matches = matches or [row for row in known if start and row["version"].startswith(start)]
    if start and not (matches or run):
        runs = db.rows("SELECT run_id FROM runs WHERE substr(run_id, 1, length(:name)) = :name ORDER BY 1", name=name)
        if len(ids := [row["run_id"] for row in runs]) == 1:
            return _version_named(db, known, ids[0])
        if ids:
            raise BadData(f"{len(ids):,} runs start with {name}: {some(ids, len(ids), 5)}. Give more of the id")
    if len(matches) != 1:
        problem = "starts several versions" if matches else "is no version of this harness, and no run of one"
        raise BadData(f"'{name}' {problem}; choose from {', '.join(row['version'] for row in matches or known)}")
    return matches[0]


def _failures(db: IndexDatabase, scope: str, **values: str) -> dict[str, list[Row]]:
    queries = {
        "verdicts": f"""SELECT signature AS feedback, count(DISTINCT run) AS count, min(feedback) AS example
            FROM verifications CROSS JOIN runs ON id = run WHERE signature != '' AND {scope}
            GROUP BY signature ORDER BY 2 DESC, 1""",
        "guardrails": f"""SELECT guardrail, kind, count(*) AS count FROM guardrails CROSS JOIN runs ON id = run
            WHERE {scope} GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2""",
        "statuses": f"""SELECT status, count(*) AS count FROM runs WHERE {scope} AND {_FAILED}
            GROUP BY 1 ORDER BY 2 DESC, 1 DESC""",
    }
    return {kind: db.rows(query, **values) for kind, query in queries.items()}


def _most_frequent(failures: dict[str, list[Row]]) -> dict[str, list[Row]]:
    return {kind: rows[:_TOP] for kind, rows in failures.items()}


def _playbooks(db: IndexDatabase, key: str) -> list[Row]:
    """A run counts once for a playbook, however often it went in."""
    uses = f"""FROM (SELECT run, playbook, max(entered) AS used, sum(NOT entered) AS refusals FROM playbooks
        GROUP BY 1, 2) CROSS JOIN runs ON id = run WHERE {_ALL_RUNS}"""
    costs = {row["playbook"]: row for row in db.rows(f"SELECT playbook, {_COSTS} {uses} AND used GROUP BY 1", key=key)}
    rows = db.rows(
        f"""SELECT playbook, sum(used) AS runs,
            coalesce(avg({_SUCCEEDED}) FILTER (WHERE used), 0.0) AS success_rate, sum(refusals) AS refusals,
            coalesce(avg(turns) FILTER (WHERE used), 0.0) AS avg_turns
        {uses} GROUP BY playbook ORDER BY 2 DESC, 1""",
        key=key,
    )
    return [row | costs.get(row["playbook"], _NO_COSTS) for row in rows]


def _recent_failures(db: IndexDatabase, key: str) -> list[Row]:
    failures = db.rows(
        f"""SELECT id, {RUN_COLUMNS} FROM runs JOIN texts ON run = id WHERE id IN (
            SELECT id FROM runs WHERE {_ALL_RUNS} AND {_FAILED} ORDER BY finished_at DESC, run_id LIMIT :most
        ) ORDER BY finished_at DESC, run_id""",
        key=key,
        most=_RECENT,
    )
    for failure in failures:
        run = failure.pop("id")
        failure["failed_verifications"] = db.rows(
            "SELECT verifier, feedback FROM verifications WHERE run = :run AND signature != ''", run=run
        )
        failure["guardrail_triggers"] = db.rows(
            "SELECT guardrail, kind, reason FROM guardrails WHERE run = :run", run=run
        )
    return failures


def friction_summary(db: IndexDatabase, key: str) -> Row:
    figures = """count(*) AS events, count(DISTINCT run) AS runs, count(*) FILTER (WHERE recovered) AS recovered,
        count(*) FILTER (WHERE NOT recovered) AS unrecovered FROM friction CROSS JOIN runs ON id = run"""
    [totals] = db.rows(f"SELECT {figures} WHERE {_ALL_RUNS}", key=key)
    categories = db.rows(f"SELECT category, {figures} WHERE {_ALL_RUNS} GROUP BY 1 ORDER BY 2 DESC, 1", key=key)
    return {**totals, "categories": categories}
