"""`recorderd journal replay`."""

import re
import shlex
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import click
import msgspec

from recorderd.cli.foreground import exit_as, notify
from recorderd.cli.journal.group import journal_of, json_option, trace_dir_flags
from recorderd.cli.options import absolute
from recorderd.cli.printing import print_json, say
from recorderd.replay import runner
from recorderd.replay.workspace import Choices, make_workspace
from recorderd_format.errors import BadData
from recorderd_format.text import counted, printable
from recorderd_journal.replay.matching import Divergence
from recorderd_journal.replay.recording import read_recording
from recorderd_net import logs

DIFFERS = 1
_SHOWN_DIFFERENCES, _SHOWN_LINES, _SHOWN_CHARS = 10, 8, 300


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.MULTILINE)
    except re.error as error:
        raise click.BadParameter(f"{text!r} is no regular expression: {error}") from None


@click.command()
@click.argument("run")
@click.argument("command", nargs=-1, required=True)
@click.option("--with", "paths", multiple=True, type=absolute, metavar="PATH", help="Take this as it is now.")
@click.option("--changed", is_flag=True, help="Take each file that has changed since the run ended as it is now.")
@click.option("--project", type=absolute, metavar="DIR", help="Where the project is now. Default: where it was.")
@click.option("--ignore", "ignored", multiple=True, type=_pattern, metavar="REGEX", help="Its matches may differ.")
@click.option("--until", type=click.IntRange(0), metavar="SEQ", help="Go live at this seq, with your own key.")
@click.option("--keep", type=absolute, metavar="DIR", help="Make the copy here, and leave it.")
@click.option("--trust", "trusting", is_flag=True, help="Run the tools again without being asked.")
@trace_dir_flags("--trace-dir")
@json_option
def replay(
    run: str,
    command: tuple[str, ...],
    paths: tuple[Path, ...],
    changed: bool,
    project: Path | None,
    ignored: tuple[re.Pattern[str], ...],
    until: int | None,
    keep: Path | None,
    trusting: bool,
    trace_dir: Path,
    as_json: bool,
) -> None:
    """Run COMMAND in a copy of RUN's first snapshot, with the journal answering in place of the model.

    Exits 1 at the first request that differs from the recording, or if calls are left over. Otherwise the exit status
    is the command's.
    """
    journal = journal_of(run, trace_dir).resolve()
    recording = read_recording(journal)
    risk = f"the tool calls of {recording.run_id} and its project's hooks really run again, with your permissions"
    if not trusting:
        _confirm(risk, command)
    logs.configure()
    with tempfile.TemporaryDirectory(prefix="recorderd-replay-", ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        target = keep.resolve() if keep else None
        copy = make_workspace(journal, recording, Choices(project, paths, changed), target, scratch)
        for note in (f"{risk}, in a copy of {copy.original}", *copy.notes):
            notify(note)
        options = runner.Options(until, ignored, as_json)
        outcome = runner.replay(journal, recording, list(command), copy, scratch, options, notify)
    if as_json:
        fields = msgspec.to_builtins(outcome._asdict())
        print_json({"ok": not (outcome.divergence or outcome.status), "run_id": recording.run_id, **fields})
    else:
        _tell(outcome)
    exit_as(DIFFERS if outcome.divergence else outcome.status)


def _confirm(risk: str, command: tuple[str, ...]) -> None:
    if not sys.stdin.isatty():
        raise BadData(f"{risk}. Read them with `recorderd journal trace`, then add --trust")
    with suppress(click.Abort):  # whose status would say that a request differed
        if click.confirm(printable(f"In a copy of the project, {risk}. Run {shlex.join(command)}?"), err=True):
            return
    raise BadData("nothing was run")


def _tell(outcome: runner.ReplayResult) -> None:
    if outcome.refused:
        notify(f"{counted(outcome.refused, 'request')} other than model calls got a 404, since no journal keeps those")
    if outcome.divergence:
        _show(outcome.divergence)
        return
    live = f", and {outcome.live_calls:,} went live" if outcome.live_calls else ""
    notify(f"{counted(outcome.served, 'model call')} replayed with no difference{live}")


def _show(divergence: Divergence) -> None:
    notify(f"the replay failed: {divergence.message}")
    place = ""
    for difference in divergence.differences[:_SHOWN_DIFFERENCES]:
        if difference.where != place:
            say(f"  {(place := difference.where)}", err=True)
        for sign, text, colour in (("-", difference.old, "red"), ("+", difference.new, "green")):
            lines = [] if text is None else text.split("\n")
            for line in lines[:_SHOWN_LINES] + ["…"] * (len(lines) > _SHOWN_LINES):
                say(f"    {sign} {line[:_SHOWN_CHARS]}{'…' * (len(line) > _SHOWN_CHARS)}", colour, err=True)
    if (more := len(divergence.differences) - _SHOWN_DIFFERENCES) > 0:
        say(f"  and {more:,} more, which --json lists", err=True)
