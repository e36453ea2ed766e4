"""`recorderd journal fork`, `resume` and `trust`."""

import os
import shlex
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

import click
import msgspec

from recorderd.api import resume as api
from recorderd.cli.journal import session_fork
from recorderd.cli.journal.group import journal_of, json_option, pause_gc, respond, trace_dir_flags
from recorderd.cli.journal.tables import table
from recorderd.cli.options import PathType, filled
from recorderd.cli.printing import print_json, say, warn
from recorderd_format.errors import BadData
from recorderd_format.text import counted, printable
from recorderd_journal import layout
from recorderd_journal.fork.prefix import NO_POINTS
from recorderd_journal.fork.sessions.create import forks_folder
from recorderd_journal.fork.sessions.points import is_session
from recorderd_journal.fork.sessions.resume import OpenFork
from recorderd_journal.harness.fork_file import ForkFile
from recorderd_journal.reader import run_id_of


@click.command()
@click.argument("run")
@click.option("--list", "only_list", is_flag=True, help="List the model calls, and make no fork.")
@click.option("--at", type=int, metavar="SEQ", help="The model call; any other event snaps back. Default: the last.")
@click.option("--name", "-n", help="The fork's name. Default: RUN-SEQ.")
@click.option("--model", help="Resume on this model.")
@click.option("--provider", help="Resume on this provider.")
@click.option("--dir", "-d", "directory", type=filled, metavar="DIR", help="Put the fork here.")
@click.option(
    "--from", "source", type=filled, metavar="DIR", help="The harness folder. Default: the one that holds the journal."
)
@click.option("--allow-drift", is_flag=True, help="Take files that have changed since the run as they are now.")
@click.option("--with-secrets", is_flag=True, help="For a session: also copy `.env`, keys and their like.")
@trace_dir_flags("--trace-dir")
@json_option
def fork(run: str, only_list: bool, trace_dir: Path, as_json: bool, **options: Any) -> None:
    """Make a folder from which RUN goes on at one of its model calls. --list shows them.

    RUN is the id of a run; that of a runtime's session, or its start; `last` for the latest; or a journal file.
    """
    pause_gc()
    journal = journal_of(run, trace_dir)
    if is_session(journal):
        if only_list:
            session_fork.list_points(journal, as_json)
        else:
            session_fork.make(journal, as_json, options)
        return
    if only_list:
        _list(journal, as_json)
        return
    if options.pop("with_secrets"):
        raise BadData("--with-secrets is for a runtime's session, and this is a harness's run")
    made = api.fork(journal, **options)
    if as_json:
        print_json({"ok": True, **msgspec.structs.asdict(made), "directory": str(made.directory)})
        return
    warn(*made.warnings)
    folder = made.directory.relative_to(Path.cwd()) if made.directory.is_relative_to(Path.cwd()) else made.directory
    say(f"Forked {made.parent_run_id} at seq {made.at_seq}: turn {made.turn}, {counted(made.messages, 'message')}.")
    if override := made.model_override:
        say(f"It will run on {override['provider']}:{override['model']}, in place of {override['from']}.")
    say(f"Edit {folder / 'harness.yaml'}, then: recorderd journal resume {shlex.quote(str(folder))} -- COMMAND")


def _list(journal: Path, as_json: bool) -> None:
    points = api.fork_points(journal)
    if as_json:
        print_json({"ok": True, "run_id": run_id_of(journal), "fork_points": msgspec.to_builtins(points)})
    elif points:
        table("seq, turn, phase, messages", map(msgspec.structs.astuple, points))
    else:
        say(f"{journal} {NO_POINTS}.")


@click.command()
@click.argument("fork", type=filled)
@click.argument("command", nargs=-1)
@click.option("--trust", "trusting", is_flag=True, help="Trust this fork from now on, without being asked.")
@click.option("--rewrite-paths", is_flag=True, help="For a session: run at the fork's own path, with no namespace.")
@json_option
def resume(fork: str, command: tuple[str, ...], trusting: bool, rewrite_paths: bool, as_json: bool) -> None:
    """Check FORK against its parent's journal, and run COMMAND in it. The exit status is the command's.

    FORK is a folder, or a fork's name. For a fork of a session, COMMAND is claude, codex or gemini, with your options
    and perhaps a prompt. A harness finds its fork in HIVE_FORK, as `recorderd.resume()` does. With no command, the
    fork is only checked.
    """
    places = (Path(fork), layout.original_harness(Path.cwd()) / layout.FORKS / fork, forks_folder() / fork)
    folder = next((place for place in places if (place / layout.FORK_FILE).exists()), Path(fork)).resolve()
    if (fork_file := ForkFile.load(folder)).session:
        _resume_session(OpenFork(folder, fork_file), command, trusting, rewrite_paths, as_json)
        return
    resumed, trusted = api.resume(folder), api.trusted_folders()
    if resumed.parent is None:
        warn("the parent's journal was not found, so the fork's messages were not checked")
    if trusting or (command and folder not in trusted and _confirm_trust(folder, command)):
        trusted.add(folder)
    if command:
        _exec_in_fork(command, folder)
    state = {"messages": len(resumed.messages), "checked": resumed.parent is not None, "trusted": folder in trusted}
    origin = "{parent_run_id} at seq {forked_at_seq}".format_map(resumed.lineage)
    text = f"{folder} goes on from {origin}, with {counted(len(resumed.messages), 'message')}. Add `-- COMMAND` to run."
    respond({"directory": str(folder), **state, **resumed.lineage}, as_json, lambda _: say(text))


def _resume_session(fork: OpenFork, command: tuple[str, ...], trusting: bool, rewrite: bool, as_json: bool) -> None:
    folder, trusted, fork_file = fork.folder, api.trusted_folders(), fork.fork_file
    if not fork.is_checked:
        warn("the parent's journal was not found, so the fork was not checked against it")
    if trusting or (command and folder not in trusted and _confirm_trust(folder, command, session_fork.risk_of(fork))):
        trusted.add(folder)
    if command:
        other = session_fork.resume(fork, command, rewrite=rewrite)
        _exec(other[0], tuple(other), dict(os.environ))
    state = {"checked": fork.is_checked, "trusted": folder in trusted, "session_id": fork.session.id}
    origin = f"{fork_file.parent_run_id} at seq {fork_file.at_seq}"
    text = f"{folder} goes on from {origin}. Add `-- {fork.transcripts.program}` to run."
    respond({"directory": str(folder), **state, **fork_file.lineage()}, as_json, lambda _: say(text))


def _confirm_trust(folder: Path, command: tuple[str, ...], code: str = "its code") -> bool:
    risk = f"{folder} is not trusted, and {code} would run with your permissions"
    if not sys.stdin.isatty():
        raise BadData(f"{risk}. Read it, then add --trust")
    if not click.confirm(printable(f"{risk}. Trust it, and run {shlex.join(command)}?"), err=True):
        raise BadData("nothing was run")
    return True


def _exec_in_fork(command: tuple[str, ...], folder: Path) -> NoReturn:
    from recorderd_durable.paths import POLICY_IN_PROJECT

    program = command[0]
    if "/" in program and not (folder / program).exists():  # such as .venv/bin/python, which no fork holds
        program = os.path.abspath(program)
    os.chdir(folder)
    environment = {**os.environ, api.FORK_VARIABLE: str(folder), "PWD": str(folder)}
    if (policy := layout.original_harness(folder) / POLICY_IN_PROJECT).exists():  # hidden, so no fork has a copy
        environment.setdefault("HIVE_ADMISSION", str(policy))
    _exec(program, command, environment)


def _exec(program: str, command: tuple[str, ...], environment: dict[str, str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(program, [program, *command[1:]], environment)
    except OSError as error:
        raise BadData(f"cannot run {command[0]}: {error.strerror}") from None


@click.command()
@click.argument("folder", default=".", type=PathType(exists=True, file_okay=False, resolve_path=True))
@click.option("--revoke", is_flag=True, help="Stop trusting it. Its forks stay as they are.")
@json_option
def trust(folder: Path, revoke: bool, as_json: bool) -> None:
    """Trust the code in FOLDER, a project, a harness or a fork. Forks with the same code are trusted too."""
    trusted = api.trusted_folders()
    (trusted.discard if revoke else trusted.add)(folder)
    text = f"{folder} is {'not ' if revoke else ''}trusted."
    respond({"directory": str(folder), "trusted": not revoke}, as_json, lambda _: say(text))
