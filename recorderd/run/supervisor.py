"""Runs a command under a recorder of its own, as if the command had been started directly."""

import json
import os
import select
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from shutil import rmtree, which
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from recorderd.daemon.config import Config, read_admission
from recorderd.daemon.transport import unix_listener
from recorderd.datadir.keys import Keyring
from recorderd.datadir.layout import RUN_ATTESTERS, RUN_LOCK, RUN_POLICY, RUN_ROOT
from recorderd.install import runtimes
from recorderd.install.runtimes.base import Launch
from recorderd.run import nesting
from recorderd_durable import files, fingerprint_key
from recorderd_durable.lock import Lock
from recorderd_durable.paths import KEY_NAME, SOCKET_NAME
from recorderd_format.canonical import canonical
from recorderd_format.errors import RecorderdError
from recorderd_hook.settings import HookSettings

if TYPE_CHECKING:
    from recorderd.run.observing import Observing
    from recorderd.run.relaying import Relaying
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
        launch, variables = _plan(config, command, scratch, root, journal)
        environment |= variables
        files.create(scratch / RUN_ATTESTERS, config.attesters.encode())
        files.create(scratch / RUN_ROOT, os.fsencode(os.path.realpath(root)))
        admission = config.admission
        if policy:
            admission = read_admission(policy)
            notify(f"the admission is {policy}")
        if admission:
            files.create(scratch / RUN_POLICY, canonical(admission.policy))
        observing = None
        if admission and admission.boundary:
            from recorderd.run.observing import Observing

            observing = Observing(config, scratch, journal, relaying.address if relaying else None)
        listener = unix_listener.bind(scratch / SOCKET_NAME, 0o600)
    except BaseException:
        rmtree(scratch)
        raise
    for notice in (*config.notices(), *launch.notes):
        notify(notice)

    channel, daemon_end = socket.socketpair()
    # The socket is listening already, so the command need not wait for the daemon to start.
    if not (daemon := os.fork()):
        channel.close()
        _daemon_main(config, keyring, scratch, listener, daemon_end, observing, relaying)
    daemon_end.close()
    listener.close()
    if observing:
        observing.daemon_end.close()
    if relaying:
        relaying.start(HookSettings(environment=variables), name, config.folder.log, channel)
    told = [channel, relaying.channel] if relaying else [channel]
    with channel:
        try:
            status, living_on = supervise(
                launch.argv, environment, told, observing.start if observing else None, notify
            )
        finally:
            if relaying:
                relaying.finish(notify)
            report = _read_report(channel, notify)
            with suppress(ChildProcessError):  # it has died, and was collected with the command's orphans
                os.waitpid(daemon, 0)
    if report is None:
        notify(f"the recorder stopped early (see {config.folder.log}); taking in what the hooks have spooled")
        try:
            report = _run_daemon(config, keyring, scratch, None, None, observing, relaying)
        except OSError as error:
            report = {"records": [], "missing": [f"the events in {scratch}, until the next run can write ({error})"]}
    return RunResult(status, report["records"], report["missing"], living_on)


def _project(config: Config) -> tuple[str, str | None]:
    """The project's root; and its policy, unless the user has named one."""
    start = os.path.abspath(os.environ.get("HIVE_PROJECT_DIR") or ".")
    if config.admission:
        return start, None
    root, policy = HookSettings(socket="").admission(start)
    return os.path.abspath(root), policy


def _relaying(command: list[str], environment: dict[str, str], scratch: Path, notify: Notify) -> "Relaying | None":
    from recorderd.run import upstreams
    from recorderd.run.relaying import Relaying

    routing = upstreams.routing(command, environment)
    for note in routing.notes:
        notify(note)
    return Relaying(routing, scratch) if routing.upstreams else None


def _plan(
    config: Config, command: list[str], scratch: Path, root: str, journal: Path | None
) -> tuple[Launch, dict[str, str]]:
    """The scratch folder is the hooks' folder too: a spool of its own never reaches another run's admission."""
    files.create(scratch / KEY_NAME, fingerprint_key.load_or_make(config.folder.fingerprint_key).hex().encode())
    settings = [
        ("--socket", "HIVE_RECORDER_SOCKET", str(scratch / SOCKET_NAME)),
        ("--hook-dir", "HIVE_HOOK_DIR", str(scratch)),
        ("--project-dir", "HIVE_PROJECT_DIR", root),
        ("--journal", "HIVE_JOURNAL", str(journal.absolute()) if journal else ""),
        ("--fingerprint", "HIVE_FINGERPRINT", "single" if config.single_fingerprint_key else "per-value"),
    ]
    launch = runtimes.launch(command, [word for flag, _, value in settings for word in (flag, value)], scratch)
    # An empty HIVE_JOURNAL would turn off the installed journal of a runtime that the command starts.
    return launch, {**{variable: value for _, variable, value in settings if value}, **launch.env}


def supervise(
    argv: list[str],
    environment: dict[str, str],
    channels: Collection[socket.socket],
    observed: StartObserved | None,
    notify: Notify,
) -> tuple[int, dict[int, str]]:
    """Run the command on this terminal, and pass on each signal that it does not get by itself."""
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
        while (status := process.poll()) is None:
            if sent := signal.sigtimedwait(watched, _POLL_SECONDS) if observed else signal.sigwaitinfo(watched):
                # A hang-up goes to the session's leader alone, which this process may be.
                if sent.si_signo == signal.SIGHUP or (sent.si_signo in _PASSED_ON and sent.si_code != _FROM_KERNEL):
                    process.send_signal(sent.si_signo)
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


def _read_report(channel: socket.socket, notify: Notify) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        channel.shutdown(socket.SHUT_WR)
        if not select.select([channel], [], [], 2)[0]:
            notify("closing the records, and waiting up to 10 s for their statements and tokens")
        with channel.makefile("rb") as reader:
            report: dict[str, Any] = json.load(reader)
            return report
    return None


def _daemon_main(
    config: Config,
    keyring: Keyring,
    scratch: Path,
    listener: socket.socket,
    channel: socket.socket,
    observing: "Observing | None",
    relaying: "Relaying | None",
) -> NoReturn:
    try:
        os.setsid()
        if observing:
            observing.connection.close()
        if relaying:
            relaying.close()
        log = os.open(config.folder.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        for standard, ours in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
            os.dup2(ours, standard)
        report = _run_daemon(config, keyring, scratch, listener, channel, observing, relaying)
        channel.setblocking(True)
        with suppress(BrokenPipeError):
            channel.sendall(json.dumps(report).encode())
    except BaseException:
        import traceback

        traceback.print_exc()
    finally:
        os._exit(0)


def _run_daemon(
    config: Config,
    keyring: Keyring,
    scratch: Path,
    listener: socket.socket | None,
    channel: socket.socket | None,
    observing: "Observing | None",
    relaying: "Relaying | None",
) -> dict[str, Any]:
    from recorderd.daemon.daemon import run_loop
    from recorderd.daemon.run_daemon import run_daemon
    from recorderd_net import logs

    logs.configure()
    observed = (observing.daemon_end, observing.surroundings, observing.spool) if observing else ()
    reports, spool = (relaying.daemon_end, relaying.spool) if relaying else (None, None)
    daemon = run_daemon(config, keyring, scratch, listener, channel, *observed, gateway=reports, gateway_spool=spool)
    return run_loop(daemon)
