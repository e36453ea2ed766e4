"""What the auditor's commands share: the flags that make `Demands`, and the way a verdict is printed."""

import json
import math
import sys
from collections.abc import Callable, Iterator
from functools import wraps
from pathlib import Path
from typing import Any

import click

from recorderd.audit import Demands, Verdict, pins, words
from recorderd_format.errors import BadData
from recorderd_format.lines import format_time
from recorderd_format.text import counted, printable

Command = Callable[..., None]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
COLOURS = {0: "green", 3: "yellow", 1: "red"}
_GATE_COLOURS = {"PASS": "green", "FAIL": "red", "NONE": None}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
dir_option = click.option(
    "--dir",
    "data_dir",
    envvar="HIVE_RECORDER_DIR",
    metavar="DIR",
    help="The data folder, where sessions are looked up.",
)

_DEMANDS = (
    click.option(
        "--key", "keys", multiple=True, metavar="KEY", help="Pin a recorder: its key.json, or the key itself."
    ),
    click.option("--follow-successions", type=FILE, help="Also pin the keys that a pinned one vouches for there."),
    click.option(
        "--witness-key", "witness_keys", multiple=True, metavar="KEY", help="Pin a witness: a file or the key."
    ),
    click.option("--admission", type=FILE, help="The policy that the session must have run under."),
    click.option("--strict", is_flag=True, help="Demand all that holds against the record's owner. Needs both pins."),
    click.option("--require-pq", is_flag=True, help="Fail without ML-DSA signatures."),
    click.option("--require-end", is_flag=True, help="Fail unless it ends with a SessionEnd and a Seal."),
    click.option("--require-witness", is_flag=True, help="Fail without a statement."),
    click.option(
        "--min-witnesses", type=click.IntRange(0), default=0, metavar="N", help="Demand N different witnesses."
    ),
    click.option("--full-coverage", is_flag=True, help="Fail unless the witnesses saw every line."),
    click.option(
        "--max-lag", type=click.FloatRange(0), metavar="SECONDS", help="Fail if lines were vouched for later."
    ),
    click.option("--require-timestamp", is_flag=True, help="Fail without a timestamp."),
    click.option("--ca-file", type=FILE, help="The authorities' roots, in place of the system's."),
    click.option("--witness", "statements", type=FILE, help="The statements, if not beside the record."),
    click.option("--timestamps", type=FILE, help="The tokens, if not beside the record."),
    click.option("--ask-witness", multiple=True, metavar="URL", help="Count what this witness remembers."),
    click.option("--witness-token", envvar="HIVE_WITNESS_TOKEN", metavar="TOKEN", help="To list a witness's sessions."),
)


def demand_options(command: Command) -> Command:
    """Gives the command `demands` for the checker's flags."""

    @wraps(command)
    def with_demands(follow_successions: Path | None, **options: Any) -> None:
        asked = {name: options.pop(name) for name in Demands.__dataclass_fields__ if name in options}
        if not math.isfinite(asked["max_lag"] or 0):
            raise BadData("--max-lag is a number of seconds")
        if follow_successions and not asked["keys"]:
            raise BadData("--follow-successions needs --key, the key to start from")
        keys = [pins.recorder_key(key) for key in asked["keys"]]
        asked |= {
            "keys": pins.with_successors(keys, follow_successions) if follow_successions else keys,
            "witness_keys": tuple(dict.fromkeys(pins.witness_key(key) for key in asked["witness_keys"])),
            "key_files": [file for key in (*asked["keys"], *asked["witness_keys"]) if (file := Path(key)).is_file()],
            "admission": asked["admission"] and pins.read_policy_file(asked["admission"]),
            "ask_witness": [url.strip() for urls in asked["ask_witness"] for url in urls.split(",")],
        }
        command(demands=Demands(**asked), **options)

    decorated: Command = with_demands
    for option in reversed(_DEMANDS):
        decorated = option(decorated)
    return decorated


def print_json(value: object) -> None:
    sys.stdout.write(json.dumps(value) + "\n")


def say(text: str = "", colour: str | None = None, *, err: bool = False) -> None:
    click.secho(printable(text), fg=colour, err=err)


def print_failures(verdict: Verdict, *, err: bool = False) -> None:
    for failure in verdict.failures:
        say(f"  {failure.gate} fails ({failure.kind}): {failure.why}.", "red", err=err)
        say(f"    {failure.next_step}", err=err)


def print_verdict(verdict: Verdict) -> None:
    say(f"{verdict.file}: {words.headline(verdict)}", COLOURS[verdict.exit_code])
    print_failures(verdict)
    say()
    for gate, state in verdict.gates.items():
        click.echo(f"  {gate:13}{click.style(state, _GATE_COLOURS[state])}  {verdict.idle.get(gate, '')}".rstrip())
    if verdict.summary.last:
        print_section("What happened" if verdict.ok else "What the record claims", _account(verdict))
    print_section("Outside the admission", outside_calls(verdict), "yellow")
    print_remarks(verdict)


def print_remarks(verdict: Verdict) -> None:
    print_section("Notes", verdict.notes)
    print_section("Not checked", verdict.not_checked)
    print_section("Warning", verdict.warnings, "yellow")


def print_section(title: str, lines: Iterator[str] | list[str], colour: str | None = None) -> None:
    for number, line in enumerate(lines):
        if not number:
            click.secho(f"\n{title}", bold=True)
        say(f"  {line}", colour)


def _account(verdict: Verdict) -> Iterator[str]:
    summary = verdict.summary
    yield f"Session {summary.session}" + (f", model {summary.model}" if summary.model else "")
    if summary.last and summary.started_ms is not None:
        span = f"{format_time(summary.started_ms)} to {format_time(summary.last.at_ms)}"
        yield f"{span}: {counted(verdict.entries, 'line')}, {counted(summary.prompts, 'prompt')}"
    if labels := summary.own_labels:
        yield "Labels: " + ", ".join(f"{name}={value}" for name, value in labels.items())
    unanswered = summary.without_outcome
    yield (
        f"{counted(summary.asked, 'call')} asked: {summary.completed:,} completed, {summary.failed:,} failed, "
        f"{unanswered.count:,} without outcome"
    )
    if unanswered.count:
        calls = [f"line {call['seq']} {call['tool']}" for call in unanswered.first[:8]]
        yield f"Without outcome: {words.some(calls, unanswered.count)}"
    for key, count in verdict.witnesses.counted.items():
        yield f"{counted(count, 'statement')} of the witness {key}"
    for signer, count in verdict.timestamps.counted.items():
        yield f"{counted(count, 'timestamp')} of {signer}"


def outside_calls(verdict: Verdict) -> Iterator[str]:
    outside = verdict.summary.outside
    for call in outside.first:
        result = "completed" if call["ran"] else "failed" if call["failed"] else "no outcome"
        yield f"line {call['seq']}  {call['tool']} ({result}): {', '.join(words.outside_words(call['outside']))}"
    if more := outside.count - len(outside.first):
        yield f"and {more:,} more, which `recorderd show --outside` lists"
