"""Put the hook into a runtime's settings, try it, and take it out again."""

import compileall
import json
import os
import stat
import subprocess
import tempfile
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from difflib import unified_diff
from pathlib import Path

from recorderd.datadir.layout import DataFolder
from recorderd.install import settings_file
from recorderd.install.runtimes.base import Change, Runtime, hook_command, hook_packages
from recorderd_durable import files
from recorderd_durable.unix_socket import SocketClient
from recorderd_format.errors import BadData, RecorderdError
from recorderd_hook import choices
from recorderd_hook.settings import parse_arguments
from recorderd_hook.spool import Spool
from recorderd_net.urls import without_password

TEST_SESSION = "recorderd-install-test"


def hook_arguments(scope: str, given: Mapping[str, Path | str | None]) -> list[str]:
    """`given` has each of the hook's options. An empty one is written too, for where the hook cannot tell the user's
    variables from a project's. A managed hook without a socket is left to its environment, which differs by user.
    """
    if scope == "managed" and not given["--socket"]:
        return [f"{name}={value}" for name, value in given.items() if value]
    if not given["--socket"]:
        given = {**given, "--dir": DataFolder(given["--dir"]).root}
    return [f"{name}={value or ''}" for name, value in given.items()] + ["--project-dir="] * (scope != "managed")


def install(
    runtime: Runtime, scope: str, arguments: list[str], chosen: Mapping[str, str | None], *, dry_run: bool
) -> Iterator[str]:
    """`chosen` has the variables of the user's own daemon that are to change, with None for those to unset."""
    changes = runtime.changes(scope, arguments)
    yield from _keep_choices(scope, chosen, dry_run=dry_run)
    changed = yield from _apply(changes, scope, dry_run=dry_run)
    if dry_run:
        return
    # uv compiles nothing, and cannot remove a folder into which a hook is just writing its bytecode.
    for package in hook_packages():
        compileall.compile_dir(package, quiet=2)
    if not changed:
        yield f"The hooks are already in {runtime.path(scope)}."
    for cause, fix in runtime.blockers(scope):
        yield f"{runtime.title} will not run them yet: {cause}. {fix}"
    # What was just chosen holds for the test event too, where a flag has won over its variable.
    environment = {name: value for name, value in os.environ.items() if name not in chosen}
    environment |= {name: value for name, value in chosen.items() if value}
    yield _test_event([*runtime.own_flags(scope), *arguments], scope, environment)


def _keep_choices(scope: str, chosen: Mapping[str, str | None], *, dry_run: bool) -> Iterator[str]:
    path = Path(choices.MACHINE_FILE if scope == "managed" else choices.user_file(os.environ))
    before, old = choices.read(str(path)), settings_file.read(path)
    changed = {name: value for name, value in chosen.items() if value != before.get(name)}
    if changed:
        lines = [line for line in (old or "").splitlines() if not choices.assignments(line.encode()).keys() & changed]
        lines += [_assignment(name, value) for name, value in changed.items() if value]
        change = Change(path, old, "".join(f"{line}\n" for line in lines))
        yield from map(without_password, _apply([change], "managed" if scope == "managed" else "user", dry_run=dry_run))
    if kept := [f"{name}={value}" for name, value in (before | changed).items() if value]:
        yield without_password(f"With every runtime, your own daemon and `recorderd run` have {' '.join(kept)}.")


def _assignment(name: str, value: str) -> str:
    for line in (f"{name}={value}", f'{name}="{value}"', f"{name}='{value}'"):
        if choices.assignments(os.fsencode(line)) == {name: value} and value.isprintable():
            return line
    raise BadData(f"{name} holds characters that cannot be kept in a file")


def uninstall(runtime: Runtime, scope: str, *, dry_run: bool) -> Iterator[str]:
    if not (yield from _apply(runtime.changes(scope, None)[::-1], scope, dry_run=dry_run)):
        yield f"There are no hooks of recorderd in {runtime.path(scope)}."


def _apply(changes: list[Change], scope: str, *, dry_run: bool) -> Generator[str, None, bool]:
    changes = [change for change in changes if change.new != (change.old or "")]
    for path, old, new in changes:
        if dry_run:
            yield from unified_diff((old or "").splitlines(), new.splitlines(), str(path), str(path), lineterm="")
            continue
        try:
            _write(path.resolve(), new, private=scope == "user" or path.name == "config.toml")
        except PermissionError:
            raise BadData(f"{path} is not yours to write{'; run this as root' * (scope == 'managed')}") from None
        yield f"{'Wrote' if old is None else 'Changed'} {path}."
    if dry_run and not changes:
        yield "Nothing would change."
    return bool(changes)


def _write(path: Path, text: str, *, private: bool) -> None:
    """A file that exists keeps its mode and its owner."""
    if not path.parent.is_dir():
        files.make_dir(path.parent)
        path.parent.chmod(0o700 if private else 0o755)  # whatever the umask, every user's runtime must read these
    was = path.stat() if path.exists() else None
    files.replace(path, text.encode(), stat.S_IMODE(was.st_mode) if was else 0o600 if private else 0o644)
    if was:
        with suppress(PermissionError):
            os.chown(path, was.st_uid, was.st_gid)


def _test_event(arguments: list[str], scope: str, environment: dict[str, str]) -> str:
    """Record a session of two events through the hook itself."""
    settings = parse_arguments(arguments, environment)[0]
    if not settings.on_demand:
        try:
            SocketClient(settings.socket).ask({"ping": True}, 5)
        except OSError as error:
            return (
                f"No test event was recorded, since nothing answers at {settings.socket} ({error.strerror or error}). "
                "Events will be spooled until the daemon is up; then run `recorderd doctor`."
            )
    with tempfile.TemporaryDirectory() as scratch:
        # Root must not leave a key or a spool of its own where the agents' hooks will look.
        hook_dir = scratch if scope == "managed" and not settings.on_demand else None
        command = [*hook_command(), *arguments, "--via=", "--journal=", f"--project-dir={scratch}/install-test"]
        command += [f"--hook-dir={hook_dir}"] if hook_dir else []
        events = [{"session_id": TEST_SESSION, "hook_event_name": name} for name in ("SessionStart", "SessionEnd")]
        said = ""
        for switch, lines in (("--stream", events), ("--flush", [])):
            stdin = "".join(json.dumps(line) + "\n" for line in lines)
            done = subprocess.run([*command, switch], input=stdin, capture_output=True, text=True, env=environment)
            # A daemon may be slow to start. Whether events wait in the end is seen below.
            said += "".join(line for line in done.stderr.splitlines(True) if switch == "--flush" or "wait" not in line)
        if any(Spool(hook_dir or settings.spool_dir).backlog()) or said:
            cause = said.strip().rpartition("\n")[2].removeprefix("recorderd: ") or "it is still in the spool"
            raise RecorderdError(f"the hooks are in place, but the test event failed: {cause}; run `recorderd doctor`")
    where = DataFolder(settings.data_dir).records if settings.on_demand else f"the recorder at {settings.socket}"
    return f"Recorded a test event, as the session {TEST_SESSION}, in {where}."
