"""`recorderd journal`. Its commands keep hiveloom's exit codes and `--json` shapes."""

import atexit
import gc
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from recorderd.api.journal_lookup import find_journal, trace_dirs
from recorderd.cli.journal.run_names import whole_id
from recorderd.cli.main import LazyGroup
from recorderd.cli.options import Option, filled
from recorderd.cli.printing import print_json, say
from recorderd_format.errors import RecorderdError
from recorderd_journal.folder import DEFAULT_TRACE_DIR

BAD_INPUT = 3
BROKEN = 4

# Each is the click command of that name in the module named first.
COMMANDS = {
    "trace": ("journal.trace", "Show a run, check its chain, or rebuild one request."),
    "prune": ("journal.prune", "Delete old journals by age, count or size."),
    "fork": ("journal.fork", "Re-enter a run at one of its model calls."),
    "resume": ("journal.fork", "Run a program on from a fork."),
    "replay": ("journal.replay", "Run a command again, with the journal in place of the model."),
    "trust": ("journal.fork", "Let a folder and its forks run without asking."),
    "lineage": ("journal.index", "Show a run's forks, and where each diverged."),
    "search": ("journal.index", "Find runs by their task."),
    "stats": ("journal.index", "Show how each version of a harness does."),
    "costs": ("journal.costs", "Show tokens and cost by project, run or model call."),
    "compare": ("journal.index", "Put two versions side by side."),
    "friction": ("journal.index", "List retries, errors and blocks."),
    "metrics": ("journal.index", "Record and list numeric results."),
    "proposals": ("journal.index", "List the lessons that runs proposed."),
    "reindex": ("journal.index", "Rebuild the index from the journals."),
}


def _trace_dir(_context: click.Context, _option: click.Parameter, given: str | None) -> Path:
    folders = trace_dirs(given)
    return next((folder for folder in folders if folder.is_dir()), folders[0])


def trace_dir_flags(*flags: str) -> Option:
    """An option that gives a command `trace_dir: Path`."""
    default = f"{DEFAULT_TRACE_DIR} if it exists, else `journal` in the data folder"
    return click.option(
        *flags,
        "trace_dir",
        envvar="HIVE_JOURNAL",
        show_envvar=True,
        type=filled,
        metavar="DIR",
        callback=_trace_dir,
        help=f"The trace folder, or a harness that holds one. Default: {default}.",
    )


trace_dir_option = trace_dir_flags("--trace-dir", "--dir", "-d")


def _note_json(context: click.Context, _option: click.Parameter, wanted: bool) -> bool:
    context.meta["json"] = wanted
    return wanted


json_option = click.option("--json", "as_json", is_flag=True, is_eager=True, callback=_note_json, help="Print JSON.")


def journal_of(run: str, trace_dir: Path) -> Path:
    """The file of a run or a path. With no folder given, both default ones are searched."""
    given = click.get_current_context().get_parameter_source("trace_dir") != click.core.ParameterSource.DEFAULT
    named = trace_dir if given else None
    return find_journal(whole_id(run, trace_dirs(named)), named)


def respond(fields: dict[str, Any], as_json: bool, print_text: Callable[[dict[str, Any]], None]) -> None:
    if as_json:
        print_json({"ok": True, **fields})
    else:
        print_text(fields)


def pause_gc() -> None:
    """Until the command ends. A long conversation is many objects and no cycles."""
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    atexit.register(gc.freeze)  # nor at the exit


class JournalCommands(LazyGroup):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except click.UsageError as error:
            error.exit_code = BAD_INPUT  # type: ignore[misc]  # 2 would say that a guardrail halted the run
            raise
        except (RecorderdError, OSError, RecursionError) as error:
            reason = "a value is nested too deeply" if isinstance(error, RecursionError) else str(error)
            if ctx.meta.get("json"):
                print_json({"ok": False, "error": reason})
            else:
                say(f"Error: {reason}", err=True)
            sys.exit(BAD_INPUT)


@click.group(
    cls=JournalCommands,
    sections={"Commands": {name: summary for name, (_, summary) in COMMANDS.items()}},
    modules={name: module for name, (module, _) in COMMANDS.items()},
)
def journal() -> None:
    """Read, fork, resume and compare runs.

    Exits 0 when all is well, 3 for bad input or a refusal, and 4 for a broken chain.
    """
