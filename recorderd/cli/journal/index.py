"""The `recorderd journal` commands that ask the run index."""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from recorderd.api.journal_lookup import find_journal
from recorderd.cli.journal import tables
from recorderd.cli.journal.group import json_option, respond, trace_dir_option
from recorderd.cli.journal.run_names import whole_id
from recorderd.cli.journal.tables import columns, table
from recorderd.cli.options import Option, filled, since_and_until, together
from recorderd.cli.printing import say
from recorderd_format.errors import BadData, Prefixed
from recorderd_format.text import counted
from recorderd_journal.folder import DEFAULT_TRACE_DIR
from recorderd_journal.index.metrics import checked, metric_schema
from recorderd_journal.index.queries import RunIndex
from recorderd_journal.layout import trace_dir_of, with_forks
from recorderd_journal.reader import run_id_of

harness_argument = click.argument("harness", required=False)
_HARNESS_HELP = "HARNESS is a name, an id or a folder. It can be left out where all runs are of one harness."
_common = together(trace_dir_option, json_option)


def _limit(default: int) -> Option:
    return click.option("--limit", type=click.IntRange(1, 10**9), default=default, metavar="N", show_default=True)


@contextmanager
def _index_of(harness: str | None, trace_dir: Path) -> Iterator[tuple[RunIndex, str | None]]:
    """A harness's folder says where the journals are, in place of which of them are meant."""
    gc.freeze()  # or each collection, and the last at exit, would walk all that was imported
    if harness and ("/" in harness or harness in (".", "..") or Path(harness, DEFAULT_TRACE_DIR).is_dir()):
        if Path(harness).is_dir():
            trace_dir, harness = trace_dir_of(harness), None
    with RunIndex(trace_dir) as index:
        yield index, harness


def _listed(rows: list[Any], nothing: str, heading: str, names: str) -> None:
    if not rows:
        say(nothing)
    table(heading, columns(rows, names))


@click.command()
@click.argument("words", nargs=-1)
@click.option("--harness", help="Only the runs of this harness: a name, an id or a folder.")
@_limit(50)
@_common
def search(words: tuple[str, ...], harness: str | None, limit: int, trace_dir: Path, as_json: bool) -> None:
    """List the newest runs whose prompts hold all the WORDS, in any letter case."""
    with _index_of(harness, trace_dir) as (index, harness):
        runs = index.search_runs(" ".join(words), harness=harness, limit=limit, estimate=as_json)
    layout = ("run, started, harness, status, task", "run_id started_at harness_name status task")
    respond({"count": len(runs), "runs": runs}, as_json, lambda _: _listed(runs, "No run matches.", *layout))


@click.command(epilog=_HARNESS_HELP)
@harness_argument
@click.option("--include-friction", is_flag=True, help="Also count retries, errors and blocks.")
@click.option("--include-swapped", is_flag=True, help="Count runs whose model was swapped with their version.")
@_common
def stats(harness: str | None, trace_dir: Path, as_json: bool, **options: bool) -> None:
    """Show the success rate, cost, tokens and turns of each version of a harness."""
    with _index_of(harness, trace_dir) as (index, harness):
        respond(index.stats(harness, **options), as_json, tables.print_stats)


@click.command(epilog=_HARNESS_HELP)
@click.argument("harness", nargs=-1, metavar="[HARNESS]")
@click.argument("left")
@click.argument("right")
@_common
def compare(harness: tuple[str, ...], left: str, right: str, trace_dir: Path, as_json: bool) -> None:
    """Put two versions side by side, with their metrics.

    Name each by the start of its hash, or by one of its runs.
    """
    with _index_of(_at_most_one(harness), trace_dir) as (index, named):
        left, right = (whole_id(side, [index.trace_dir], prefix=False) for side in (left, right))
        respond(index.compare_versions(named, left, right), as_json, tables.print_comparison)


def _at_most_one(harness: tuple[str, ...]) -> str | None:
    if len(harness) > 1:
        raise click.UsageError("too many arguments")
    return harness[0] if harness else None


@click.command()
@click.argument("run", metavar="RUN")
@_common
def lineage(run: str, trace_dir: Path, as_json: bool) -> None:
    """Show the tree of forks that RUN belongs to, and where each arm first parted from its parent."""
    with _index_of(None, trace_dir) as (index, _):
        run = whole_id(run, [trace_dir])
        with suppress(BadData):  # a run that was pruned is still in the index
            run = run_id_of(find_journal(run, trace_dir))
        respond(index.lineage(run, estimate=as_json), as_json, tables.print_lineage)


@click.command()
@_common
def reindex(trace_dir: Path, as_json: bool) -> None:
    """Read every journal again. Metrics and pruned runs stay. Queries keep the index current without this."""
    with RunIndex(trace_dir) as index:
        counts = index.rebuild()
    runs, metrics = counted(counts["runs"], "run"), counted(counts["metrics"], "metric")
    respond(counts, as_json, lambda _: say(f"Indexed {runs} ({counts['pruned_runs']:,} pruned), {metrics}."))


@click.command()
@click.argument("action", type=click.Choice(["list"]), default="list", metavar="[list]", expose_value=False)
@_common
def proposals(trace_dir: Path, as_json: bool) -> None:
    """List the lessons that wait for review, from a harness's runs and its forks'."""
    from recorderd_journal.harness.lessons import pending

    queue = [proposal for folder in with_forks(trace_dir) for proposal in pending(folder)]
    layout = ("proposal, proposed, run, title, lesson", "proposal_id created_at run_id title content")
    respond({"count": len(queue), "proposals": queue}, as_json, lambda _: _listed(queue, "No lesson waits.", *layout))


@click.group()
def friction() -> None:
    """Retries, errors and blocks, whether or not the run got over them."""


@friction.command("list", epilog=_HARNESS_HELP)
@harness_argument
@click.option("--category", help="Such as retry, tool_error, output_validation or guardrail_block.")
@click.option("--component", help="The tool, verifier, guardrail or model.")
@click.option("--recovered", type=bool, metavar="true|false", help="Whether the run went on to succeed.")
@click.option("--model", help="The run's requested or effective model, or its model path.")
@since_and_until
@_limit(100)
@_common
def list_friction(harness: str | None, trace_dir: Path, as_json: bool, **filters: Any) -> None:
    """List incidents, newest first."""
    with _index_of(harness, trace_dir) as (index, harness):
        found = index.list_friction(harness, **filters)
    layout = (
        "time, run, seq, category, component, recovered, summary",
        "timestamp run_id seq category component recovered summary",
    )
    respond(found, as_json, lambda _: _listed(found["friction"], "No friction matches.", *layout))


@click.group()
def metrics() -> None:
    """Numbers that an evaluator attaches to runs."""


@metrics.command()
@json_option
def schema(as_json: bool) -> None:
    """Print the JSON Schema of one metric."""
    respond({"schema": metric_schema()}, as_json, lambda answer: click.echo(json.dumps(answer["schema"], indent=2)))


def _print_receipt(receipt: dict[str, Any]) -> None:
    say(f"Recorded {counted(receipt['inserted'], 'metric')}; {receipt['duplicates']:,} already there.")


@metrics.command(epilog="HARNESS is a name, an id or a folder. By default it is that of the run.")
@harness_argument
@click.option("--run-id", required=True, metavar="RUN")
@click.option("--name", required=True, help="A letter, then letters, digits and _.-")
@click.option("--value", required=True, type=float)
@click.option("--direction", required=True, metavar="maximize|minimize", help="Which way is better.")
@click.option("--unit", required=True, help="Such as ratio, usd or seconds.")
@click.option("--source", required=True, help="The evaluator that measured it.")
@click.option("--scope", default="run", metavar="case|run|eval", show_default=True)
@click.option("--metadata", default="{}", metavar="JSON", help="An object of your own.")
@click.option("--idempotency-key", help="Needed only to record a run's name, source and scope more than once.")
@_common
def record(harness: str | None, metadata: str, trace_dir: Path, as_json: bool, **fields: Any) -> None:
    """Record one metric. The same one again changes nothing; a different one in its place is refused."""
    with Prefixed("--metadata is not JSON: ", ValueError):
        fields["metadata"] = json.loads(metadata)
    with _index_of(harness, trace_dir) as (index, harness):
        fields["run_id"] = whole_id(fields["run_id"], [index.trace_dir], prefix=False)  # a metric is for good
        receipt = index.record_metrics([fields], harness)
    respond({**receipt, "idempotency_key": checked(fields)["idempotency_key"]}, as_json, _print_receipt)


@metrics.command("import", epilog="HARNESS is a name, an id or a folder. By default it is that of the first run.")
@click.argument("harness", nargs=-1, metavar="[HARNESS]")
@click.argument("file", type=filled)
@_common
def import_metrics(harness: tuple[str, ...], file: str, trace_dir: Path, as_json: bool) -> None:
    """Record all the metrics in FILE, or none. It has one JSON object a line."""
    with _index_of(_at_most_one(harness), trace_dir) as (index, named):
        respond(index.import_metrics(file, named), as_json, _print_receipt)


@metrics.command("list", epilog=_HARNESS_HELP)
@harness_argument
@click.option("--run-id", metavar="RUN")
@click.option("--name")
@click.option("--source")
@click.option("--scope", type=click.Choice(["case", "run", "eval"], case_sensitive=False))
@click.option("--model", help="The run's effective model.")
@since_and_until
@_limit(1000)
@_common
def list_metrics(harness: str | None, trace_dir: Path, as_json: bool, **filters: Any) -> None:
    """List metrics, and sum up those that share a version, name, source, scope, unit and direction.

    --since and --until go by the end of the run.
    """

    def print_text(found: dict[str, Any]) -> None:
        names = "run_id name value unit source scope model"
        _listed(found["metrics"], "No metric matches.", "run, name, value, unit, source, scope, model", names)
        names = "name version swapped_path source scope unit direction sample_count missing_value_count mean min max"
        heading = "name, version, swapped, source, scope, unit, direction, samples, missing, mean, min, max"
        table(heading, columns(found["aggregates"], names), "Aggregates")

    with _index_of(harness, trace_dir) as (index, harness):
        filters["run_id"] = filters["run_id"] and whole_id(filters["run_id"], [index.trace_dir])
        respond(index.list_metrics(harness, **filters), as_json, print_text)
