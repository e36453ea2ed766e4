"""The daemon of a `recorderd run`, as the supervisor sees it: its process, and its report at the end."""

import json
import os
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from recorderd.daemon.config import Config
from recorderd.datadir.keys import Keyring

if TYPE_CHECKING:
    from recorderd.run.observing import Observing
    from recorderd.run.relaying import Relaying
    from recorderd.run.resident.residing import Residing


@dataclass
class DaemonProcess:
    config: Config
    keyring: Keyring
    scratch: Path
    observing: "Observing | None"
    relaying: "Relaying | None"
    residing: "Residing | None"

    def start(self, listener: socket.socket) -> socket.socket:
        """Returns the supervisor's channel to it. The socket is listening already, so the command need not wait."""
        self._channel, supervisor = socket.socketpair()
        with supervisor, listener:
            self._pid = os.fork()
            if not self._pid:
                self._main(listener, supervisor)
        if self.observing:
            self.observing.daemon_end.close()
        return self._channel

    def finish(self, notify: Callable[[str], None]) -> dict[str, Any] | None:
        """Its report, once it has closed the records. None if it has died."""
        report: dict[str, Any] | None = None
        with suppress(OSError, ValueError):
            self._channel.shutdown(socket.SHUT_WR)
            if not select.select([self._channel], [], [], 2)[0]:
                notify("closing the records, and waiting up to 10 s for their statements and tokens")
            with self._channel.makefile("rb") as reader:
                report = json.load(reader)
        with suppress(ChildProcessError):  # it has died, and was collected with the command's orphans
            os.waitpid(self._pid, 0)
        return report

    def stand_in(self, notify: Callable[[str], None]) -> dict[str, Any]:
        """Closes the records in this process."""
        notify(f"the recorder stopped early (see {self.config.folder.log}); taking in what the hooks have spooled")
        try:
            return self._run(None, None)
        except OSError as error:
            return {"records": [], "missing": [f"the events in {self.scratch}, until the next run can write ({error})"]}

    def _main(self, listener: socket.socket, supervisor: socket.socket) -> NoReturn:
        try:
            os.setsid()
            for unused in (self._channel, self.observing and self.observing.connection, self.relaying, self.residing):
                if unused:
                    unused.close()
            log = os.open(self.config.folder.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            for standard, ours in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
                os.dup2(ours, standard)
            report = self._run(listener, supervisor)
            supervisor.setblocking(True)
            with suppress(BrokenPipeError):
                supervisor.sendall(json.dumps(report).encode())
        except BaseException:
            import traceback

            traceback.print_exc()
        finally:
            os._exit(0)

    def _run(self, listener: socket.socket | None, supervisor: socket.socket | None) -> dict[str, Any]:
        from recorderd.daemon.daemon import run_loop
        from recorderd.daemon.run_daemon import SensorChannel, run_daemon
        from recorderd_net import logs

        logs.configure()
        observing, relaying = self.observing, self.relaying
        sensors = [
            SensorChannel(each.daemon_end, each.spool, is_awaited=each is observing)
            for each in (observing, relaying)
            if each
        ]
        around = observing.surroundings if observing else None
        resident = self.residing.daemon_end if self.residing and observing else None
        return run_loop(
            run_daemon(self.config, self.keyring, self.scratch, listener, supervisor, sensors, around, resident)
        )
