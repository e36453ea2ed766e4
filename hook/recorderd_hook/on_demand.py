"""Starts the user's own daemon when no socket is configured: one for each set of settings."""

import os
import subprocess
import sys
import time

from recorderd_durable import files
from recorderd_durable.lock import Lock
from recorderd_durable.paths import LOG_NAME
from recorderd_durable.unix_socket import SocketClient
from recorderd_hook import warn
from recorderd_hook.settings import HookSettings

# Of our variables, those that a daemon gets beside its settings. It serves many sessions, and is one of several.
_INHERITED = ("HIVE_IDLE_SECONDS", "HIVE_RECORDER_READERS")


def start_daemon(settings: HookSettings, client: SocketClient, deadline: float) -> None:
    """Leaves `client` connected, or raises `OSError`. Of several hooks that race, one starts the daemon."""
    data_dir = settings.data_dir
    files.make_dir(data_dir)
    with Lock(os.path.join(data_dir, f"start-{settings.instance}.lock"), wait=max(0, deadline - time.monotonic())):
        daemon = None
        while True:
            try:
                client.connect(deadline)
                return
            except (FileNotFoundError, ConnectionRefusedError):
                if daemon and daemon.poll() is not None:
                    warn(f"the daemon did not start, so events are spooled; see {data_dir}/{LOG_NAME}")
                    raise
            daemon = daemon or _spawn(settings)
            time.sleep(0.005)


def _spawn(settings: HookSettings) -> subprocess.Popen[bytes]:
    data_dir = os.path.abspath(settings.data_dir)
    inherited = {
        name: value
        for name, value in settings.environment.items()
        if name in _INHERITED or not name.startswith(("HIVE_", "PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__"))
    }
    serve = "serve", "--on-demand", "--instance", settings.instance, "--dir", data_dir
    log = os.open(os.path.join(data_dir, LOG_NAME), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        return subprocess.Popen(
            # -E and -P: Python's variables and the folder must not choose the code that holds the keys.
            [sys.executable, "-E", "-P", "-m", "recorderd", *serve],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=inherited | settings.daemon,
            start_new_session=True,
        )
    finally:
        os.close(log)
