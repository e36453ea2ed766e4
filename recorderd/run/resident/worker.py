"""A process that reports the events of each connection that it is lent, as `recorderd-hook` reports one."""

import mmap
import os
import select
import signal
import socket
import struct
import sys
import time
from contextlib import suppress
from typing import NoReturn

from recorderd.run.resident.requests import REFUSAL, Endpoint, read_body
from recorderd_boundary.keeper import close_all_but
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_hook import payload, warn
from recorderd_hook.main import report_payload
from recorderd_hook.reporter import Reporter
from recorderd_hook.settings import HookSettings

STILL_OPEN, FINISHED = b"o", b"f"  # what it says of a connection that it gives back
_KEEP_MS = 250  # it waits so long for the next request, which then need not pass the dispatcher


class Worker:
    """Forks it. The methods without an underscore are the dispatcher's."""

    def __init__(self, endpoint: Endpoint, settings: HookSettings) -> None:
        self._endpoint = endpoint
        self._since = memoryview(mmap.mmap(-1, 8)).cast("d")
        self.connection: socket.socket | None = None
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.pid = os.fork()
            if not self.pid:
                self._main(theirs, settings)

    @property
    def busy_since(self) -> float:
        """When it began to read the event that it has not yet reported, or 0. This outlasts the process."""
        return self._since[0]

    def lend(self, connection: socket.socket) -> None:
        self.connection = connection
        with suppress(OSError):  # its death shows on the channel
            socket.send_fds(self.channel, [b"."], [connection.fileno()])

    def _main(self, dispatcher: socket.socket, settings: HookSettings) -> NoReturn:
        try:
            close_all_but(0, 1, 2, dispatcher.fileno())
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())  # its helpers have alarms of their own
            sys.setrecursionlimit(limits.PAYLOAD_NESTING + 1000)
            reporter = Reporter(settings, owns_process=True)
            with suppress(ConnectionError):
                while lent := socket.recv_fds(dispatcher, 1, 1)[1]:
                    for descriptor in (*lent, dispatcher.fileno()):
                        os.set_inheritable(descriptor, False)
                    with socket.socket(fileno=lent[0]) as connection:
                        outcome = self._serve(connection, dispatcher, reporter)
                    dispatcher.send(outcome)
        except BaseException as error:
            warn("a worker of the resident hook stopped", error)
        finally:
            os._exit(0)

    def _serve(self, connection: socket.socket, dispatcher: socket.socket, reporter: Reporter) -> bytes:
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):  # `settimeout` would add a `poll` to each call
            connection.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", limits.RESIDENT_READ_SECONDS, 0))
        waiting = select.poll()
        waiting.register(connection, select.POLLIN)
        waiting.register(dispatcher, select.POLLIN)
        with suppress(OSError):
            while connection.fileno() in dict(waiting.poll(_KEEP_MS)):
                if not connection.recv(1, socket.MSG_PEEK):
                    return FINISHED
                self._since[0] = time.monotonic()
                answer = self._report(connection, reporter)
                self._since[0] = 0
                connection.sendall(answer)
                if answer is REFUSAL:
                    return FINISHED
            return STILL_OPEN
        return FINISHED

    def _report(self, connection: socket.socket, reporter: Reporter) -> bytes:
        try:
            read = payload.parse(read_body(connection, self._endpoint))
        except PermissionError:
            return REFUSAL
        except (BadData, OSError) as error:
            reporter.lost("a request could not be read", error)
            return REFUSAL
        report_payload(reporter, read, time.monotonic())
        return self._endpoint.answer(read[0])
