"""Put the hook into a runtime's settings, try it, and take it out again."""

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
from recorderd.install.runtimes.base import Change, Runtime, hook_command
from recorderd_durable import files
from recorderd_durable.unix_socket import SocketClient
from recorderd_format.errors import BadData, RecorderdError
from recorderd_hook.settings import parse_arguments
from recorderd_hook.spool import Spool

TEST_SESSION = "recorderd-install-test"


def hook_arguments(scope: str, given: Mapping[str, Path | str | None]) -> list[str]:
    """`given` has each of the hook's options. An empty one is written too, or a project's `env` could set it.

    A managed hook without a socket is left to its environment: no project reaches that, and it differs by user.
    """
    if scope == "managed" and not given["--socket"]:
        return [f"{name}={value}" for name, value in given.items() if value]
    if not given["--socket"]:
        given = {**given, "--dir": DataFolder(given["--dir"]).root}
    return [f"{name}={value or ''}" for name, value in given.items()] + ["--project-dir="] * (scope != "managed")


def install(runtime: Runtime, scope: str, arguments: list[str], *, dry_run: bool) -> Iterator[str]:
    changed = yield from _apply(runtime.changes(scope, arguments), scope, dry_run=dry_run)
    if dry_run:
        return
    if not changed:
        yield f"The hooks are already in {runtime.path(scope)}."
    for cause, fix in runtime.blockers(scope):
        yield f"{runtime.title} will not run them yet: {cause}. {fix}"
    yield _test_event([*runtime.own_flags(scope), *arguments], scope)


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


def _test_event(arguments: list[str], scope: str) -> str:
    """Record a session of two events through the hook itself."""
    settings = parse_arguments(arguments)[0]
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
        command = [*hook_command(), *arguments, "--via=test", "--journal=", f"--project-dir={scratch}"]
        command += [f"--hook-dir={hook_dir}"] if hook_dir else []
        events = [{"session_id": TEST_SESSION, "hook_event_name": name} for name in ("SessionStart", "SessionEnd")]
        said = ""
        for switch, lines in (("--stream", events), ("--flush", [])):
            stdin = "".join(json.dumps(line) + "\n" for line in lines)
            said += subprocess.run([*command, switch], input=stdin, capture_output=True, text=True).stderr
        if any(Spool(hook_dir or settings.hook_dir).backlog()) or said:
            cause = said.strip().rpartition("\n")[2].removeprefix("recorderd: ") or "it is still in the spool"
            raise RecorderdError(f"the hooks are in place, but the test event failed: {cause}; run `recorderd doctor`")
    where = DataFolder(settings.data_dir).records if settings.on_demand else f"the recorder at {settings.socket}"
    return f"Recorded a test event, as the session {TEST_SESSION}, in {where}."
