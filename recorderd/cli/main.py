"""The `recorderd` command. A subcommand's module is imported only when it runs, to keep start-up short."""

import os
import signal
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from recorderd.cli.repeated_flags import refuse_repeats
from recorderd.version import __version__
from recorderd_format.errors import RecorderdError
from recorderd_format.text import printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Each is the function of that name in the module of that name.
COMMANDS = {
    "Record": {
        "demo": "Record a sample session, check it, and catch two forgeries.",
        "run": "Run a command under a recorder, then close its records.",
        "install": "Record every session of an agent runtime, or set up the service.",
        "uninstall": "Take the hooks out of an agent runtime's settings.",
        "admission": "Write and check the policy of what an agent may touch.",
        "doctor": "Say whether recording works, and how to fix it.",
    },
    "Audit": {
        "ui": "Open the console: sessions, changes, costs and evidence in the browser.",
        "verify": "Check records.",
        "ls": "List the sessions in a folder.",
        "show": "Read one session as a timeline.",
        "report": "Write an HTML report.",
        "export": "Gather what an auditor needs, and no secret.",
        "reveal": "Prove the value behind one fingerprint.",
    },
    "Operate": {
        "serve": "Run the daemon.",
        "sandbox": "Open, close and watch sandboxes.",
        "gateway": "Relay and record the model calls of a host's sandboxes.",
        "events": "Feed each line of every record to a log system or a collector.",
        "health": "Ask the daemon whether it can write.",
        "archive": "Pack complete records into a folder or an object store.",
        "move": "Move complete records out of the data folder.",
        "keys": "Make, show and rotate the signing keys.",
        "witness": "Run a witness, or read its memory.",
        "tsa": "Run a local timestamp authority, or check a token.",
    },
    "Replay": {
        "journal": "Read, fork, resume and compare runs.",
        "diff": "Show what a session changed in the project's files.",
        "blame": "Name the session and the call that made a commit.",
    },
}


class Refusal(click.ClickException):
    """The command could not do its job. Exit 1 is kept for a verdict."""

    exit_code = 2


class LazyGroup(click.Group):
    """`sections` has the commands' summaries. Each is in the module of its own name, unless `modules` says."""

    def __init__(self, sections: dict[str, dict[str, str]], modules: dict[str, str] | None = None, **more: Any) -> None:
        super().__init__(**more)
        self._sections = sections
        self._modules = modules or {}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in self._sections.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = import_module(f"recorderd.cli.{self._modules.get(cmd_name, cmd_name)}")
        command: click.Command = getattr(module, cmd_name)
        if ctx.resilient_parsing:
            from recorderd.cli.completion import add_completions

            add_completions(command)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """click's own would import every command for its summary."""
        from click.shell_completion import CompletionItem

        known = (pair for section in self._sections.values() for pair in section.items())
        commands = [CompletionItem(name, help=summary) for name, summary in known if name.startswith(incomplete)]
        return [*commands, *click.Command.shell_complete(self, ctx, incomplete)]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in self._sections.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(9), summary) for name, summary in section.items()])


class Commands(LazyGroup):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if name and command and not ctx.resilient_parsing:
            refuse_repeats(ctx, name, command, rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        if sys.stderr.isatty():
            from recorderd.cli.progress_bar import ProgressBars
            from recorderd_format import progress

            progress.display.set((bars := ProgressBars()).task)
            ctx.call_on_close(bars.close)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            os._exit(128 + signal.SIGPIPE)  # the reader has gone; click's 1 would read as a failed verdict
        except (RecorderdError, OSError) as error:
            raise Refusal(printable(str(error))) from error


@click.group(
    "recorderd",
    cls=Commands,
    sections=COMMANDS,
    modules={"journal": "journal.group"},
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="recorderd", message="%(prog)s %(version)s")
def main() -> None:
    """A flight recorder for AI agents."""
