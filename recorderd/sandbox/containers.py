"""Takes seccomp listeners from OCI runtimes, and gives each an observer.

A runtime connects once for a container, and again for each `exec` in it. It sends the "container process state" of
the OCI runtime specification, with the listener's descriptor.
"""

import os
import select
import signal
import socket
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from recorderd.control import Sandbox
from recorderd.daemon.transport import unix_listener
from recorderd.run.supervisor import Notify
from recorderd.sandbox.sensor import SandboxSensor
from recorderd_boundary import seccomp
from recorderd_boundary.launch import detach
from recorderd_boundary.observer import Observer
from recorderd_durable.outbox import Outbox
from recorderd_format import limits
from recorderd_format.errors import BadData

_LONGEST_ADDRESS = 107
_HANDOVER_SECONDS = 30
_POLL_SECONDS = 0.25
_LISTENER_NAME = "seccompFd"


class _ProcessState(msgspec.Struct):
    fds: list[str]
    metadata: str = ""


def socket_of(sandbox: Sandbox, given: Path | None) -> Path:
    path = given or Path(sandbox["observer_dir"] or "", "oci.sock")
    if len(os.fsencode(path)) > _LONGEST_ADDRESS:
        raise BadData(f"{path} is too long for a socket; give `profile` and `listen` a shorter --socket")
    return path


def listen(sensor: SandboxSensor, path: Path, notify: Notify) -> None:
    """Until the sandbox is closed. The observers do not end with this process, but each with its container."""
    seccomp.require_kernel()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with unix_listener.bind_exclusive(path, 0o600) as server:
        notify(f"listening on {path}")
        while sensor.folder.exists():
            if select.select([server], [], [], _POLL_SECONDS)[0]:
                with server.accept()[0] as connection:
                    if not os.fork():
                        _observe(sensor, connection, notify)


def _observe(sensor: SandboxSensor, connection: socket.socket, notify: Notify) -> NoReturn:
    """If the listener is refused, the container's calls fail, so it does not run unobserved."""
    try:
        detach(2, connection.fileno())
        with connection:
            listener = _receive(connection, sensor.sandbox)
        if listener is not None:
            with sensor.channels() as channels:
                outbox = Outbox(channels.spool, channels.daemon, channels.reconnect)
                observer = Observer(listener, sensor.setup, outbox, notify)
                observer.start()
                with select.epoll() as ended:
                    ended.register(listener, 0)  # its hang-up alone
                    observer.attend(observer.is_deserted, [ended.fileno()])
                observer.finish(some_live_on=False)
    except (BadData, OSError) as error:
        notify(f"refused a container: {error}")
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _receive(connection: socket.socket, sandbox: Sandbox) -> int | None:
    """None if the peer only looked whether anyone listens."""
    connection.settimeout(_HANDOVER_SECONDS)
    data, descriptors, _, _ = socket.recv_fds(connection, limits.CONTAINER_STATE_BYTES, 8)
    if not data:
        return None
    while not (state := _decoded(data)):
        if not (more := connection.recv(limits.CONTAINER_STATE_BYTES - len(data))):
            raise BadData("what it sent is not the state of an OCI container's process")
        data += more
    if state.metadata != sandbox["id"]:
        raise BadData(f"its profile is for another sandbox than this {sandbox['name']}; print it again")
    listener = dict(zip(state.fds, descriptors, strict=False)).get(_LISTENER_NAME)
    if listener is None or os.readlink(f"/proc/self/fd/{listener}") != "anon_inode:seccomp notify":
        raise BadData("it sent no seccomp listener")
    return listener


def _decoded(data: bytes) -> _ProcessState | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(data, type=_ProcessState)
    return None
