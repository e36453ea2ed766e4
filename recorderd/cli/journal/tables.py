"""The run index's answers, for a person. Plain text: importing rich would take longer than any query."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import click

from recorderd.cli.journal.figures import LEGEND, cost_change, mean_cost, mean_tokens
from recorderd.cli.printing import print_table, say
from recorderd_format.local_time import local_time
from recorderd_format.text import counted, printable
from recorderd_journal.index.run_rows import Row
from recorderd_journal.index.stats import ENOUGH_RUNS

_WIDEST = 100


def table(heading: str, rows: Iterable[Sequence[object]], title: str = "") -> None:
    """`heading` names the columns, with commas between. Without rows, nothing is printed."""
    if cells := [[_cell(value) for value in row] for row in rows]:
        if title:
            click.echo(f"\n{title}")
        print_table(heading.split(", "), cells)


def _cell(value: object) -> str:
    text = "-" if value in (None, "") else f"{value:.6g}" if isinstance(value, float) else str(value)
    text = printable(" ".join(text.split()))
    return text if len(text) <= _WIDEST else text[: _WIDEST - 3] + "..."


def columns(rows: Iterable[Row], names: str) -> list[list[object]]:
    """Times are local, with their zone."""
    timed = ("started_at", "created_at", "timestamp")
    return [[_local(row.get(n)) if n in timed else row.get(n) for n in names.split()] for row in rows]


def _local(timestamp: object) -> object:
    try:
        at = datetime.fromisoformat(str(timestamp))
        return local_time(int(at.replace(tzinfo=at.tzinfo or UTC).timestamp() * 1000))
    except (ValueError, OverflowError):
        return timestamp


def _rate(row: Row) -> str:
    return "-" if row["success_rate"] is None else f"{row['success_rate']:.0%}"


def _figures(row: Row) -> list[str]:
    return [_rate(row), mean_cost(row), mean_tokens(row), f"{row['avg_turns']:.1f}"]


def _version(row: Row) -> list[object]:
    return [row["version"], row["runs"], *(_figures(row) if row["runs"] else [None] * 4), row["swapped_runs"]]


_VERSION = "version, runs, success, mean cost, tokens in/out, mean turns, held out"


def _explain_costs(*rows: Row) -> None:
    if any(row["runs_with_estimated_cost"] or (row["runs_without_cost"] and row["avg_cost_usd"]) for row in rows):
        say(LEGEND)


def print_stats(stats: Row) -> None:
    success, cost, tokens, turns = _figures(stats)
    runs = f"{stats['harness_name']}: {counted(stats['total_runs'], 'run')}"
    if stats["success_rate"] is None:
        is_priced = stats["avg_prompt_tokens"] is not None
        say(f"{runs}. Hooks do not tell whether a session succeeded{'' if is_priced else ', nor what it cost'}.")
        if is_priced:
            say(f"On average: cost {cost}, tokens in/out {tokens}.")
            _explain_costs(stats)
    else:
        say(f"{runs}, {success} success")
        if unjudged := stats.get("runs_without_verdict"):
            say(f"The rate leaves out {counted(unjudged, 'session')} with no verdict.")
        say(f"On average: {turns} turns, cost {cost}, tokens in/out {tokens}.")
        table(_VERSION, map(_version, stats["versions"]), "By version")
        _explain_costs(stats)
    if held_out := sum(row["swapped_runs"] for row in stats["versions"]):
        say(
            f"Held out: {counted(held_out, 'run')} whose model was swapped, and so did not run the harness as declared."
        )
    paths = [[row["version"], row["runs"], _rate(row), row["model_path"]] for row in stats["model_paths"]]
    table("version, runs, success, model path", paths, "Runs that changed model")
    playbooks = [[row["playbook"], row["runs"], *_figures(row), row["refusals"]] for row in stats["playbooks"]]
    table("playbook, runs, success, mean cost, tokens in/out, mean turns, refusals", playbooks, "By playbook")
    failures = stats["failure_signatures"]
    table("runs, feedback", columns(failures["verdicts"], "count feedback"), "Failed checks")
    table("times, kind, guardrail", columns(failures["guardrails"], "count kind guardrail"), "Guardrails")
    table("run, status, reason", columns(stats["recent_failures"], "run_id status reason"), "Latest without success")
    if friction := stats.get("friction"):
        names = "category events runs recovered unrecovered"
        table(names.replace(" ", ", "), columns(friction["categories"], names), "Friction")


def print_comparison(comparison: Row) -> None:
    left, right, delta = comparison["left"], comparison["right"], comparison["delta"]
    changes = [
        None if delta["success_rate"] is None else f"{100 * delta['success_rate']:+.0f} points",
        cost_change(delta["avg_cost_usd"], left, right),
        mean_tokens(delta, "+"),
        f"{delta['avg_turns']:+.1f}",
    ]
    change = ["change", f"{delta['runs']:+}", *(changes if left["runs"] and right["runs"] else [None] * 4), None]
    table(_VERSION, [_version(left), _version(right), change])
    for word, signatures in (("Stopped", comparison["fixed_failures"]), ("Started", comparison["new_failures"])):
        for signature in signatures:
            say(f"{word}: {signature}")
    if comparison["underpowered"]:
        say(f"Underpowered: with fewer than {ENOUGH_RUNS} runs on a side, the change may well be chance.")
    if left["version"] == right["version"]:
        say("Both sides are the same version, so they hold the same runs.")
    _explain_costs(left, right)
    names = "name source scope unit left_count left_mean right_count right_mean delta better"
    heading = "name, source, scope, unit, left samples, left mean, right samples, right mean, change, better"
    table(heading, columns(comparison["metrics"], names), "Metrics")


def _first_request(changed: list[str], check: Row) -> list[str]:
    """`check` is the gateway's, for the fork of a runtime's session."""
    if "unchecked" in check:
        return [f"first request not checked: {check['unchecked']}"]
    apart = f", apart from {' and '.join(check['set_aside'])}" if check.get("set_aside") else ""
    if check and not changed:
        return [f"first request identical{apart}"]
    from recorderd_journal.differences import Difference

    said = Counter(Difference(**difference).summary(_WIDEST) for difference in check.get("differences", ()))
    listed = [f"  {text}" + (f" ({times} times)" if times > 1 else "") for text, times in said.items()]
    more = [f"  and {check['more']:,} more"] if check.get("more") else []
    return [f"first request differs in: {', '.join(changed) or 'nothing'}{apart}", *listed, *more]


def print_lineage(lineage: Row) -> None:
    if (oldest := (lineage["ancestors"] or [{}])[-1]).get("missing"):
        say(f"Descends from {oldest['run_id']}, which is not in this index.")
    for node in lineage["tree"]:
        indent = "    " * node["depth"]
        name = f"[{node['directory'].rpartition('/')[2]}]" if node["directory"] else ""
        origin = f"from seq {node['forked_at_seq']}" if node["lineage_kind"] == "fork" else node["lineage_kind"]
        status = node["status"].replace("not_resumed", "not resumed")
        check = (node["diverged"] or {}).get("first_request", {})
        model = node["model_path"] or check.get("model")
        words = [node["run_id"], name, status, node["harness_version_hash"], model, origin]
        say(indent + "  ".join(filter(None, [*words, node["trace_pruned_at"] and "(journal pruned)"])))
        if diverged := node["diverged"]:
            for line in _first_request(diverged["changed"], check):
                say(f"{indent}  {line}")
            if not (diverged["parent"] or diverged["fork"]):
                say(f"{indent}  did just what its parent did")
                continue
            for side, step in (("parent", diverged["parent"]), ("fork", diverged["fork"])):
                summary = f"seq {step['seq']} {step['type']} {step['summary']}" if step else "nothing more"
                say(f"{indent}  {side + ':':7} {summary}")
