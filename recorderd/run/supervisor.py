"""Runs a command under a recorder of its own, as if the command had been started directly."""

import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from shutil import rmtree, which
from typing import TYPE_CHECKING, Any, NamedTuple

from recorderd.daemon.config import Config, read_admission
from recorderd.daemon.transport import unix_listener
from recorderd.datadir.layout import RUN_ATTESTERS, RUN_LOCK, RUN_POLICY, RUN_ROOT
from recorderd.install import runtimes
from recorderd.install.runtimes.base import Launch
from recorderd.install.runtimes.claude_http import HttpHooks
from recorderd.run import nesting
from recorderd.run.daemon_process import DaemonProcess
from recorderd_durable import files, fingerprint_key
from recorderd_durable.lock import Lock
from recorderd_durable.paths import KEY_NAME, SOCKET_NAME
from recorderd_format.canonical import canonical
from recorderd_format.errors import RecorderdError
from recorderd_hook.settings import HookSettings, parse_arguments

if TYPE_CHECKING:
    from recorderd.run.relaying import Relaying
    from recorderd.run.resident.residing import Residing
    from recorderd_boundary.launch import ObservedProcess

_PASSED_ON = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_FROM_KERNEL = 0x80  # si_code of a signal from the terminal, which the command has had as well
_POLL_SECONDS = 0.5  # a stalled observer does not tell of the command's end

Notify = Callable[[str], None]
StartObserved = Callable[[list[str], dict[str, str], Collection[int], Notify], "ObservedProcess"]


class RunResult(NamedTuple):
    status: int  # negative for a signal
    records: list[dict[str, Any]]
    missing: list[str]
    living_on: dict[int, str]  # of an observed command's processes: their names, by id


class CannotStart(RecorderdError):
    def __init__(self, command: str, status: int, cause: str) -> None:
        super().__init__(f"cannot run {command}: {cause}")
        self.status = status  # as a shell would give it


def run(
    config: Config, command: list[str], *, journal: Path | None, gateway: bool = False, notify: Notify
) -> RunResult:
    if not which(command[0]) and not os.path.exists(command[0]):
        raise CannotStart(command[0], 127, "not found")
    keyring = config.prepare()
    files.make_dir(config.folder.runs)
    scratch = Path(tempfile.mkdtemp(dir=config.folder.runs, prefix=""))
    try:
        Lock(scratch / RUN_LOCK)  # held until this process and the daemon have both gone
        root, policy = _project(config)
        name, environment = Path(command[0]).name, nesting.without_enclosing_gateway(os.environ)
        if relaying := _relaying(command, environment, scratch, notify) if gateway else None:
            command, variables = relaying.pin(command, environment)
            environment |= variables
        launch, arguments, variables = _plan(config, command, scratch, root, journal)
        environment |= variables
        files.create(scratch / RUN_ATTESTERS, config.attesters.encode())
        files.create(scratch / RUN_ROOT, os.fsencode(os.path.realpath(root)))
        admission = config.admission
        if policy:
            admission = read_admission(policy)
            notify(f"the admission is {policy}")
        if admission:
            files.create(scratch / RUN_POLICY, canonical(admission.policy))
        residing, observing = _residing(launch, environment, arguments, config.folder.log), None
        if admission and admission.boundary:
            from recorderd.run.observing import Observing

            observing = Observing(
                config,
                scratch,
                [journal] if journal else _installed_journals(config),
                relaying.address if relaying else None,
                residing.endpoint.address if residing else None,
            )
        if journal and runtimes.started_by(command):
            from recorderd_journal.snapshots.first import take_first

            take_first(str(journal), os.path.realpath(root), [str(config.folder.root)], environment, notify)
        listener = unix_listener.bind(scratch / SOCKET_NAME, 0o600)
    except BaseException:
        rmtree(scratch)
        raise
    for notice in (*config.notices(), *launch.notes):
        notify(notice)

    daemon = DaemonProcess(config, keyring, scratch, observing, relaying, residing)
    with daemon.start(listener) as channel:
        if relaying:
            relaying.start(HookSettings(environment=variables), name, config.folder.log, channel)
        if residing:
            residing.start(channel, observed=bool(observing))
        told = [channel, relaying.channel] if relaying else [channel]
        observed, tend = observing.start if observing else None, residing.tend if residing else None
        try:
            status, living_on = supervise(launch.argv, environment, told, observed, notify, tend)
        finally:
            if residing:
                residing.finish(notify)
            if relaying:
                relaying.finish(notify)
            report = daemon.finish(notify)
    if residing:
        living_on = {process: name for process, name in living_on.items() if not residing.is_own(process, name)}
    report = report or daemon.stand_in(notify)
    return RunResult(status, report["records"], report["missing"], living_on)


def _project(config: Config) -> tuple[str, str | None]:
    """The project's root; and its policy, unless the user has named one."""
    start = os.path.abspath(os.environ.get("HIVE_PROJECT_DIR") or ".")
    if config.admission:
        return start, None
    root, policy = HookSettings(socket="").admission(start)
    return os.path.abspath(root), policy


def _installed_journals(config: Config) -> list[Path]:
    """Where hooks write if a script or the agent starts their runtime."""
    if "HIVE_JOURNAL" in os.environ:
        return []
    found = (
        runtime.installed_option("--journal", str(config.folder.default_journal())) for runtime in runtimes.RUNTIMES
    )
    return list(map(Path, dict.fromkeys(filter(None, found))))


def _relaying(command: list[str], environment: dict[str, str], scratch: Path, notify: Notify) -> "Relaying | None":
    from recorderd.run import upstreams
    from recorderd.run.relaying import Relaying

    routing = upstreams.routing(command, environment)
    for note in routing.notes:
        notify(note)
    return Relaying(routing, scratch) if routing.upstreams else None


def _residing(launch: Launch, environment: dict[str, str], arguments: list[str], log: Path) -> "Residing | None":
    if not (hooks := HttpHooks.of(launch.argv, environment)):
        return None
    from recorderd.run.resident.residing import Residing

    return Residing(hooks, parse_arguments([*hooks.flags, *arguments], environment)[0], log)


def _plan(
    config: Config, command: list[str], scratch: Path, root: str, journal: Path | None
) -> tuple[Launch, list[str], dict[str, str]]:
    """The scratch folder is the hooks' folder too: a spool of its own never reaches another run's admission."""
    files.create(scratch / KEY_NAME, fingerprint_key.load_or_make(config.folder.fingerprint_key).hex().encode())
    settings = [
        ("--socket", "HIVE_RECORDER_SOCKET", str(scratch / SOCKET_NAME)),
        ("--hook-dir", "HIVE_HOOK_DIR", str(scratch)),
        ("--project-dir", "HIVE_PROJECT_DIR", root),
        ("--journal", "HIVE_JOURNAL", str(journal.absolute()) if journal else ""),
        ("--fingerprint", "HIVE_FINGERPRINT", "single" if config.single_fingerprint_key else "per-value"),
    ]
    arguments = [word for flag, _, value in settings for word in (flag, value)]
    launch = runtimes.launch(command, arguments, scratch)
    # An empty HIVE_JOURNAL would turn off the installed journal of a runtime that the command starts.
    return launch, arguments, {**{variable: value for _, variable, value in settings if value}, **launch.env}


def supervise(
    argv: list[str],
    environment: dict[str, str],
    channels: Collection[socket.socket],
    observed: StartObserved | None,
    notify: Notify,
    tend: Callable[[int], None] | None = None,
) -> tuple[int, dict[int, str]]:
    """Run the command on this terminal, and pass on each signal that it does not get by itself.

    `tend` is given the command's process id at the start, and after each signal.
    """
    watched = _PASSED_ON | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it was ignored, the exit status would be thrown away
    before = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    try:
        process: subprocess.Popen[bytes] | ObservedProcess
        argv = _as_a_shell_would(argv, environment)
        try:
            process = observed(argv, environment, before, notify) if observed else _start(argv, environment, before)
        except OSError as error:
            raise CannotStart(argv[0], 126, error.strerror or "") from None
        _send(channels, f"{process.pid}\n")
        tend = tend or (lambda _: None)
        tend(process.pid)
        while (status := process.poll()) is None:
            if sent := signal.sigtimedwait(watched, _POLL_SECONDS) if observed else signal.sigwaitinfo(watched):
                # A hang-up goes to the session's leader alone, which this process may be.
                if sent.si_signo == signal.SIGHUP or (sent.si_signo in _PASSED_ON and sent.si_code != _FROM_KERNEL):
                    process.send_signal(sent.si_signo)
                tend(process.pid)
        living_on = {} if isinstance(process, subprocess.Popen) else process.finish()
        _send(channels, "ended")
        while signal.sigtimedwait(watched, 0):
            pass
        return status, living_on
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _as_a_shell_would(argv: list[str], environment: dict[str, str]) -> list[str]:
    """The kernel starts no script that lacks `#!`. A shell reads it itself."""
    if (program := which(argv[0], path=environment.get("PATH"))) and os.path.isfile(program):
        with suppress(OSError), open(program, "rb") as file:
            if not (start := file.read(80)).startswith(b"#!") and b"\0" not in start.partition(b"\n")[0]:
                return ["/bin/sh", "--", program, *argv[1:]]
    return argv


def _start(argv: list[str], environment: dict[str, str], mask: Collection[int]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        argv,
        env=environment,
        close_fds=False,  # the caller's descriptors are the command's; ours are not inherited
        preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
    )


def _send(channels: Collection[socket.socket], text: str) -> None:
    for channel in channels:
        with suppress(OSError):  # a daemon or gateway that has died is noticed at the end
            channel.sendall(text.encode())
