"""The gateway of a `recorderd run`, as the supervisor sees it: its address, its process and its end."""

import json
import os
import select
import socket
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from recorderd.run import nesting
from recorderd.run.upstreams.base import LOOPBACK, Routing, without_proxy_for_loopback
from recorderd_boundary.kernel import shield
from recorderd_format import limits
from recorderd_hook.settings import HookSettings


class Relaying:
    """Make it before the daemon is forked. Its socket listens at once, so the command need not wait for its process."""

    def __init__(self, routing: Routing, scratch: Path) -> None:
        shield()
        self._routing, self._scratch = routing, scratch
        self._token = os.urandom(16).hex()
        self._listener = socket.create_server((LOOPBACK, 0), backlog=1024)
        self.address = f"{LOOPBACK}:{self._listener.getsockname()[1]}"
        self._connection, self.daemon_end = socket.socketpair()
        self._spool = tempfile.TemporaryFile(dir=scratch)
        self.spool = Path(f"/proc/self/fd/{self._spool.fileno()}")

    def pin(self, command: list[str], environment: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """The command that uses the gateway, and the variables to add for it."""
        routing = self._routing
        urls = {name: f"http://{self.address}/{self._token}/{name}" for name in routing.upstreams}
        replaced = {variable: urls[name] for name, variable in routing.variables.items()}
        variables = {**replaced, **without_proxy_for_loopback(routing.environment)}
        variables |= nesting.note(replaced, environment, self._token)
        return routing.pin(command, urls, variables, self._scratch), variables

    def close(self) -> None:
        """In any process but the gateway's. Were the socket open there, calls would hang once the gateway had died."""
        self._listener.close()
        self._connection.close()

    def start(self, hooks: HookSettings, name: str, log: Path, daemon: socket.socket) -> None:
        """The gateway holds the supervisor's end of `daemon` too, so the daemon outlasts it if the supervisor dies."""
        self.channel, supervisor = socket.socketpair()
        if not os.fork():
            self._main(hooks, name, log, supervisor, daemon)
        supervisor.close()
        self.daemon_end.close()
        self.close()

    def finish(self, notify: Callable[[str], None]) -> None:
        """Returns when its last call is written and reported."""
        outcome = None
        with self.channel, suppress(OSError, ValueError):
            self.channel.shutdown(socket.SHUT_WR)
            if select.select([self.channel], [], [], limits.GATEWAY_CLOSE_SECONDS + 5)[0]:
                outcome = json.loads(self.channel.recv(4096))
        if outcome is None:
            notify("the gateway stopped early, so model calls may be missing; the data folder's log may say why")
            return
        if outcome["gaps"]:
            notify(f"the gateway's model calls have gaps ({outcome['gaps']:,}); the data folder's log says why")
        if outcome["lives_on"]:
            notify("the gateway goes on relaying, unrecorded, until the last process that has its address ends")

    def _main(
        self, hooks: HookSettings, name: str, log: Path, supervisor: socket.socket, daemon: socket.socket
    ) -> NoReturn:
        try:
            from recorderd_boundary.launch import detach

            kept = (self._listener, self._connection, self._spool, supervisor, daemon)
            output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            detach(output, *[each.fileno() for each in kept], name=b"recorderd-relay")

            from recorderd.run.gateway_process import GatewayChannels, serve

            channels = GatewayChannels(self._listener, supervisor, daemon, self._connection, self._spool.fileno())
            serve(self._routing, self._token, channels, hooks, name)
        except BaseException:
            import traceback

            traceback.print_exc()
        finally:
            os._exit(0)
