"""`recorderd journal fork` and `resume`, for the session of a runtime."""

import json
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from recorderd.api.resume import trusted_folders
from recorderd.cli.foreground import exit_as, notify
from recorderd.cli.journal.tables import table
from recorderd.cli.options import setting
from recorderd.cli.printing import print_json, say, warn
from recorderd.datadir.layout import DataFolder
from recorderd_durable.paths import default_data_dir
from recorderd_format.errors import BadData
from recorderd_format.text import counted
from recorderd_journal.fork.sessions.create import fork_session, forks_folder
from recorderd_journal.fork.sessions.points import ForkableJournal
from recorderd_journal.fork.sessions.resume import OpenFork
from recorderd_journal.fork.sessions.rewriting import path_rewriter
from recorderd_journal.snapshots.left_out import SECRET

if TYPE_CHECKING:
    from recorderd.daemon.config import Config

_NAMED = 8  # files in one sentence
_PROMPT_CHARS = 40


def list_points(journal: Path, as_json: bool) -> None:
    session = ForkableJournal(journal)
    points = session.listing()
    if as_json:
        print_json({"ok": True, "run_id": session.run_id, "fork_points": points})
        return
    table("seq, after, the agent then", ((point["seq"], _after(point), "; ".join(point["did"])) for point in points))


def _after(point: dict[str, Any]) -> str:
    if (prompt := point["prompt"]) is None:
        return "tool results"
    return json.dumps(prompt[:_PROMPT_CHARS] + "…" * (len(prompt) > _PROMPT_CHARS), ensure_ascii=False)


def make(journal: Path, as_json: bool, options: dict[str, Any]) -> None:
    for name, flag in (("provider", "--provider"), ("source", "--from"), ("allow_drift", "--allow-drift")):
        if options.pop(name):
            raise BadData(f"{flag} is for a harness's run, and this is a runtime's session")
    made = fork_session(journal, trusted_folders(), _own_folders(), **options)
    if as_json:
        print_json({"ok": True, **msgspec.to_builtins(made, enc_hook=str)})
        return
    warn(*made.warnings)
    say(f"Forked {made.parent_run_id} at seq {made.at_seq}. Its files are in {made.files}")
    if made.copied:
        say(f"Copied as they are now: {_some(made.copied)}")
    for why in sorted(set(made.left_out.values())):
        names = [name for name, its in made.left_out.items() if its == why]
        say(f"Left out ({why}{'; --with-secrets copies them' if why == SECRET else ''}): {_some(names)}")
    name = made.directory.name if made.directory.parent == forks_folder().resolve() else str(made.directory)
    on = f" with {made.model_override['model']}" if made.model_override else ""
    say(f"To go on{on}: recorderd journal resume {shlex.quote(name)} -- {made.program}")


def risk_of(fork: OpenFork) -> str:
    settings = fork.settings()
    return f"its hooks and settings ({_some(settings)})" if settings else "its code"


def resume(fork: OpenFork, command: tuple[str, ...], *, rewrite: bool) -> list[str]:
    """Runs a runtime, under a recorder that sees the same files. Any other command is returned, ready to be run."""
    from recorderd.install.runtimes import started_by
    from recorderd_hook.settings import HookSettings

    runtime = started_by(list(command))
    if runtime and runtime.name != fork.session.runtime:
        raise BadData(f"this is a session of {fork.transcripts.title}: resume it with `-- {fork.transcripts.program}`")
    words = [os.path.abspath(command[0]) if runtime and "/" in command[0] else command[0], *command[1:]]
    for name in {"HIVE_ADMISSION", "HIVE_RECORDER_DIR", "HIVE_RECORDER_KEYS"} & {*filter(os.getenv, os.environ)}:
        os.environ[name] = os.path.abspath(os.environ[name])
    # The project's policy as it is now, since the agent may have written the fork's copy.
    policy = HookSettings(socket="").admission(str(fork.project / fork.session.cwd))[1]
    pinned = ["--admission", f"/proc/self/fd/{os.open(policy, os.O_RDONLY)}"] if policy else []
    if runtime:
        fork.hold()
    top = _enter(fork, rewrite=rewrite)
    os.chdir(top / fork.session.cwd)
    os.environ["PWD"] = os.getcwd()
    if fork.is_rewritten:  # such as PATH, through which `pip install` would change the original's packages
        rewrite_path = path_rewriter(fork.project, top)
        os.environ |= {name: rewrite_path(value) for name, value in os.environ.items() if not name.startswith("HIVE_")}
        words = list(map(rewrite_path, words))
    if runtime:
        os.environ |= {"HIVE_JOURNAL": str(fork.trace_dir), "HIVE_PROJECT_DIR": str(top / fork.session.root)}
        if fork.has_run:
            notify("this fork has run before, so it goes on from where it was left")
        exit_as(_record(fork, words, top, pinned))
    return words


def _record(fork: OpenFork, words: list[str], top: Path, options: list[str]) -> int:
    """With the settings that `recorderd run` would find."""
    from recorderd.cli.recording import with_config
    from recorderd.cli.run import record

    statuses: list[int] = []

    @click.command()
    @with_config
    @setting("--gateway/--no-gateway", "HIVE_GATEWAY", "", default=None)
    def run(config: "Config", gateway: bool | None) -> None:
        with fork.running(words, top) as command:
            statuses.append(record(config, True, gateway, command))

    with run.make_context("resume", options, click.get_current_context()) as context:
        run.invoke(context)
    return statuses[0]


def _enter(fork: OpenFork, *, rewrite: bool) -> Path:
    """Returns where the fork's files are seen."""
    from recorderd.run import mounting

    if fork.is_rewritten:
        notify(f"the fork runs at its own path, {fork.files}, as it did before")
        return fork.files
    if not (why := "--rewrite-paths was given" if rewrite else mounting.why_not_shown(fork.files, fork.project)):
        mounting.show_at(fork.files, fork.project, [fork.folder, fork.trace_dir, *_own_folders()])
        notify(f"the fork is mounted at {fork.project}, for this command only")
        return fork.project
    changed = fork.rewrite_files()
    where = (
        f"the conversation and {counted(len(changed), 'file')} ({_some(changed)})" if changed else "the conversation"
    )
    notify(f"the fork is not shown at {fork.project}, since {why}")
    notify(f"that path is rewritten to {fork.files} in {where}; the original can still be reached by its path")
    return fork.files


def _own_folders() -> list[Path]:
    return [DataFolder().root, Path(default_data_dir())]


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")
