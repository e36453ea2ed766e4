"""Starts the user's own daemon when no socket is configured."""

import os
import subprocess
import sys
import time

from recorderd_durable import files
from recorderd_durable.lock import Lock
from recorderd_durable.paths import LOG_NAME
from recorderd_durable.unix_socket import SocketClient
from recorderd_hook import warn

# The daemon serves all of the user's sessions, so one session's settings must not become its own.
_NOT_INHERITED = ("HIVE_ADMISSION", "HIVE_RECORDER_SOCKET", "HIVE_RECORDER_CONTROL", "HIVE_RECORDERD_PORT")


def start_daemon(data_dir: str, client: SocketClient, deadline: float) -> None:
    """Leaves `client` connected, or raises `OSError`. Of several hooks that race, one starts the daemon."""
    files.make_dir(data_dir)
    with Lock(os.path.join(data_dir, "start.lock"), wait=max(0, deadline - time.monotonic())):
        daemon = None
        while True:
            try:
                client.connect(deadline)
                return
            except (FileNotFoundError, ConnectionRefusedError):
                if daemon and daemon.poll() is not None:
                    warn(f"the daemon did not start, so events are spooled; see {data_dir}/{LOG_NAME}")
                    raise
            daemon = daemon or _spawn(os.path.abspath(data_dir))
            time.sleep(0.005)


def _spawn(data_dir: str) -> subprocess.Popen[bytes]:
    log = os.open(os.path.join(data_dir, LOG_NAME), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        return subprocess.Popen(
            # -E and -P: a project's environment and folder must not choose the code that holds the keys.
            [sys.executable, "-E", "-P", "-m", "recorderd", "serve", "--on-demand", "--dir", data_dir],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env={name: value for name, value in os.environ.items() if name not in _NOT_INHERITED},
            start_new_session=True,
        )
    finally:
        os.close(log)
