"""The flags that mean the same on every command. Every command loads this, so it imports little."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from recorderd_format import spans

Command = Callable[..., None]
Option = Callable[[Command], Command]

USUAL = "-"


def filled(text: str) -> str:
    """A click type for a path that is kept as typed. An unset shell variable must not pass for "none" or "here"."""
    if not text:
        raise click.BadParameter("the path is empty")
    return text


def absolute(text: str) -> Path:
    """A click type for a path that outlives the working folder."""
    return Path(filled(text)).absolute()


class PathType(click.Path):
    """A click type for a `Path`, with click's checks."""

    def __init__(self, **checks: Any) -> None:
        super().__init__(path_type=Path, **checks)

    def convert(self, value: str | os.PathLike[str], param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(filled(os.fspath(value)), param, ctx)


FILE = PathType(exists=True, dir_okay=False)


def together(*options: Option) -> Option:
    """One decorator for several, which `--help` lists in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def setting(flag: str, variable: str, meaning: str, *, name: str | None = None, **more: Any) -> Option:
    """A flag with an environment variable. `name` is the command's parameter, if it is not the flag's own name."""
    return click.option(*filter(None, (flag, name)), envvar=variable, show_envvar=True, help=meaning, **more)


def path_setting(flag: str, variable: str, meaning: str, metavar: str = "PATH", name: str | None = None) -> Option:
    return setting(flag, variable, meaning, name=name, metavar=metavar, type=absolute)


dir_option = path_setting(
    "--dir", "HIVE_RECORDER_DIR", "The data folder. Default: ~/.local/state/recorderd.", "DIR", "data_dir"
)
json_option: Option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
fingerprint_option = setting(
    "--fingerprint",
    "HIVE_FINGERPRINT",
    "Whether each value has a fingerprint key of its own. Default: per-value.",
    type=click.Choice(["per-value", "single"], case_sensitive=False),
)
fingerprint_key_option: Option = click.option(
    "--fingerprint-key", type=FILE, help="The owner's fingerprint key. Default: the data folder's, or the sandbox's."
)
since_and_until = together(
    click.option(
        "--since", metavar="TIME", help="From this time: today, yesterday, 3h, 7d, or ISO 8601, in UTC unless it says."
    ),
    click.option("--until", metavar="TIME", help="Up to this time; a day includes all of it."),
)


def span_options(command: Command) -> Command:
    """Gives the command `span`."""

    @wraps(command)
    def with_span(since: str | None, until: str | None, **options: Any) -> None:
        command(span=spans.span(since, until), **options)

    return since_and_until(with_span)


def journal_option(argument: str | None, meaning: str, envvar: str | None = None) -> Option:
    """`--journal [DIR]`, which gives the command `USUAL` when it is bare. `argument` must not be required.

    A bare flag just before the command's `argument` takes that for its folder, and so has to give it back.
    """

    def decorate(command: Command) -> Command:
        @click.option(
            "--journal",
            type=filled,
            is_flag=False,
            flag_value=USUAL,
            metavar="[DIR]",
            envvar=envvar,
            show_envvar=True,
            help=f"{meaning} DIR, or else $HIVE_JOURNAL, or else journal/ in the data folder.",
        )
        @wraps(command)
        def with_journal(journal: str | None, **options: Any) -> None:
            typed = click.get_current_context().get_parameter_source("journal") is ParameterSource.COMMANDLINE
            if typed and argument and journal != USUAL and options[argument] in (None, ()):
                options[argument], journal = journal if options[argument] is None else (journal,), USUAL
            command(journal=journal, **options)

        return with_journal

    return decorate
