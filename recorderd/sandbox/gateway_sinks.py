"""Where a host's gateway keeps a sandbox's model calls: its boundary record, and perhaps a folder of journals."""

import errno
import os
import socket
from collections.abc import Container, Mapping
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from recorderd.daemon.gateway_link import Served
from recorderd_durable import files
from recorderd_durable.outbox import Outbox
from recorderd_durable.unix_socket import at_address
from recorderd_format.fingerprint import Fingerprinter
from recorderd_gateway.journaling import JournalSink, Vouch
from recorderd_gateway.reporting import ReportingSink
from recorderd_gateway.sinks import Call, Sink
from recorderd_journal.folder import RULES
from recorderd_journal.providers.calls import Answer
from recorderd_journal.rules import read_rules

_DRAIN_SECONDS = 2


class GatewayFolder:
    """The spools are here and not in the daemon's data folder, so that the gateway needs no way into that."""

    def __init__(self, root: Path) -> None:
        self.root, self.journals, self.spools = root, root / "journals", root / "spools"
        for folder in (root, self.journals, self.spools):
            files.make_dir(folder)

    def remove_spools(self, but: Container[str]) -> None:
        """One stays until its sandbox ends, so that a restart needs no room on the disk."""
        for spool in self.spools.iterdir():
            if spool.name not in but:
                spool.unlink(missing_ok=True)


class SandboxSinks:
    """What an earlier gateway left in the sandbox's spool is sent first."""

    def __init__(
        self, sandbox: Served, upstreams: Mapping[str, str], control: str, folder: GatewayFolder, *, single: bool
    ) -> None:
        self._control = control
        self._request = msgspec.json.encode({"op": "observe", "name": sandbox.name, "id": sandbox.id}) + b"\n"
        self.sinks: list[Sink] = []
        if sandbox.journal:  # first, so that its last head is reported before the other closes
            self.sinks.append(_BoundedJournals(folder.journals / sandbox.journal, sandbox, self._vouch))
        self._spool = os.open(folder.spools / sandbox.id, os.O_RDWR | os.O_CREAT, 0o600)
        fingerprinter = Fingerprinter(bytes.fromhex(sandbox.fingerprint_key), single=single)
        self._reporting = ReportingSink(Outbox(self._spool, self._connect(), self._connect), fingerprinter, upstreams)
        self.sinks.append(self._reporting)

    def _vouch(self, session: str, head: Mapping[str, object]) -> None:
        self._reporting.vouch(session, head)

    def release(self) -> None:
        """Once the sinks are closed. It blocks: after the daemon's restart, the last reports may still be to send."""
        if os.fstat(self._spool).st_size:
            with closing(Outbox(self._spool, self._connect())) as outbox:
                outbox.drain(_DRAIN_SECONDS)
        os.close(self._spool)

    def _connect(self) -> socket.socket | None:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.setblocking(False)
            at_address(self._control, connection.connect)
            connection.sendall(self._request)
            return connection.dup()
        return None


class _BoundedJournals(JournalSink):
    """Within the sandbox's `max_bytes`, so that no agent can fill the disk that its neighbours' journals are on."""

    def __init__(self, folder: Path, sandbox: Served, vouch: Vouch) -> None:
        if not folder.exists():
            read_rules(folder.parent)  # a bad file is refused now, and not at each call
            files.make_dir(folder)
            with suppress(FileNotFoundError):
                files.replace(folder / RULES, folder.with_name(RULES).read_bytes())
        super().__init__(folder, name=sandbox.name, project=sandbox.root or "", vouch=vouch)
        self._folder, self._most = folder, sandbox.max_bytes
        self._unmeasured = self._room = 0

    def begin(self, call: Call) -> None:
        if self._is_full(len(call.body)):
            raise OSError(errno.EDQUOT, "the sandbox's journals have reached its max_bytes")
        super().begin(call)

    def end(self, call: Call, answer: Answer) -> None:
        """Vouches at the end of each turn too, as hooks do: the gateway may be killed long before the sandbox ends."""
        session, journal, _ = self._in_flight[call]
        super().end(call, answer)
        if answer.complete and not answer.tool_calls and (head := journal.head()):
            self._vouch(session, head)

    def gap(self, why: str) -> None:
        if not self._is_full(0):
            super().gap(why)

    def _is_full(self, size: int) -> bool:
        """A call mostly adds far less than its request, so the folder is measured only when it may be full."""
        self._unmeasured += size + 4096
        if 0 <= self._room < self._unmeasured:
            used = sum(path.stat().st_size for path in self._folder.rglob("*") if path.is_file())
            self._room, self._unmeasured = self._most - used, size
        return self._room < 0
