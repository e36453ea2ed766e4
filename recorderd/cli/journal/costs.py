"""`recorderd journal costs`."""

import os
from pathlib import Path

import click

from recorderd.cli.journal.group import journal_of, json_option, respond, trace_dir_option
from recorderd.cli.journal.tables import columns, table
from recorderd.cli.options import filled, since_and_until
from recorderd.cli.printing import say
from recorderd_journal.index.queries import RunIndex
from recorderd_journal.index.run_rows import Row
from recorderd_journal.index.totals import by_call
from recorderd_journal.reader import iter_events
from recorderd_journal.spending import dollars

_TOKENS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
_LAYOUTS = {
    "projects": ("project, runs", "project runs"),
    "runs": ("run, started, harness, project", "run_id started_at harness_name project"),
    "calls": ("seq, class, agent, model", "seq request_class agent_id model"),
}


@click.command()
@click.argument("run", metavar="[RUN|FILE]", required=False)
@click.option("--runs", "each_run", is_flag=True, help="List each run or session, newest first.")
@click.option("--project", type=filled, metavar="DIR", help="Only the sessions of this project.")
@since_and_until
@trace_dir_option
@json_option
def costs(
    run: str | None,
    each_run: bool,
    project: str | None,
    since: str | None,
    until: str | None,
    trace_dir: Path,
    as_json: bool,
) -> None:
    """Show the tokens and cost of each project, or with RUN those of each of its model calls."""
    if run and (each_run or project or since or until):
        raise click.UsageError("RUN goes with none of --runs, --project, --since and --until")
    if run:
        kind, rows = "calls", list(by_call(iter_events(journal_of(run, trace_dir))))
    else:
        with RunIndex(trace_dir) as index:
            query = index.run_costs if each_run else index.project_costs
            kind, rows = "runs" if each_run else "projects", query(project and os.path.realpath(project), since, until)
    respond({"count": len(rows), kind: rows}, as_json, lambda _: _print(kind, rows))


def _print(kind: str, rows: list[Row]) -> None:
    heading, names = _LAYOUTS[kind]
    figures = [[*(row[name] and f"{row[name]:,}" for name in _TOKENS), _cost(row)] for row in rows]
    cells = [[*about, *more] for about, more in zip(columns(rows, names), figures, strict=True)]
    table(f"{heading}, input, cache read, cache write, output, cost", cells)
    if not rows:
        say(f"There are no {'answered model calls' if kind == 'calls' else 'such runs'}.")
    elif any("~" in row[-1] for row in figures):
        say("~ marks an estimate from list prices.")


def _cost(row: Row) -> str:
    if row["cost_usd"] is None:
        return "unknown"
    estimated = row.get("runs_with_estimated_cost") or row.get("cost_source") in ("estimated", "mixed")
    left_out = f" ({unknown:,} unknown)" if (unknown := row.get("runs_without_cost")) else ""
    return f"{'~' if estimated else ''}{dollars(row['cost_usd'])}{left_out}"
