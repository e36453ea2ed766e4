"""`recorderd journal prune`."""

from pathlib import Path
from typing import Any

import click

from recorderd.cli.journal.group import json_option, trace_dir_option
from recorderd.cli.options import filled
from recorderd.cli.printing import print_result
from recorderd_format.text import counted
from recorderd_journal import retention
from recorderd_journal.layout import trace_dir_of
from recorderd_journal.options import configured_retention
from recorderd_journal.rules import Retention


@click.command()
@click.argument("folder", type=filled, required=False)
@trace_dir_option
@click.option("--days", type=float, help="Delete journals last written longer ago.")
@click.option("--max-runs", type=int, help="Keep at most this many.")
@click.option("--max-bytes", type=int, help="Keep at most this many bytes of journals and snapshots.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@json_option
def prune(folder: str | None, trace_dir: Path, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Delete old journals by age, count or size, with their spilled results and notes. Forks' count too.

    Without a limit here, those of the harness's `logging.retention` or the trace folder's rules.json apply.
    """
    trace_dir = trace_dir_of(folder).absolute() if folder else trace_dir
    is_given = any(limit is not None for limit in given.values())
    limits = Retention(**given) if is_given else configured_retention(trace_dir)
    report = retention.prune(trace_dir, limits, dry_run=dry_run)
    deleted = set(report["deleted"])
    gone = [run for run in report["selected"] if dry_run or run["run_id"] in deleted]
    amount = f"{counted(len(gone), 'journal')}, {counted(sum(run['size'] for run in gone), 'byte')}"
    lines = [f"{'would prune' if dry_run else 'pruned'} {amount}, in {report['root']}"]
    lines += [f"  {run['run_id']}  {', '.join(run['reasons'])}" for run in gone]
    lines += [f"  the copied prefix of {fork}" for fork in report["prefixes"]]
    if not report["limits_satisfied"]:
        lines.append(f"the limits do not hold yet: {counted(len(report['preserved']), 'run')} still being written")
    print_result(as_json, {"ok": True, "dry_run": dry_run, **report}, *lines)
