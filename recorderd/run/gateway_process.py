"""The gateway of one `recorderd run`. It sees content, so it is a process apart from the daemon, and unobserved."""

import asyncio
import json
import os
import signal
import socket
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import uvloop

from recorderd.daemon.run_daemon import command_ended
from recorderd.run import stragglers
from recorderd.run.upstreams.base import Routing
from recorderd_durable import fingerprint_key
from recorderd_durable.outbox import Outbox
from recorderd_format import names
from recorderd_format.fingerprint import Fingerprinter
from recorderd_gateway.assumed import AssumedUpstream
from recorderd_gateway.journaling import SharedJournalSink
from recorderd_gateway.reporting import ReportingSink
from recorderd_gateway.server import Gateway
from recorderd_gateway.sinks import Call, Sink
from recorderd_gateway.upstream import Upstream
from recorderd_hook.reporter import Reporter
from recorderd_hook.runtimes.session_state import latest_session
from recorderd_hook.settings import HookSettings
from recorderd_journal.hook_events import voucher
from recorderd_net import logs

_POLL_SECONDS = 0.5


class GatewayChannels(NamedTuple):
    listener: socket.socket
    supervisor: socket.socket
    daemon: socket.socket  # only held open
    reports: socket.socket
    spool: int


def serve(routing: Routing, token: str, channels: GatewayChannels, hooks: HookSettings, name: str) -> None:
    """`hooks` are the settings of the run's hooks, and `name` is for the journal of calls that name no session."""
    logs.configure()
    uvloop.run(_serve(routing, token, channels, hooks, name))


async def _serve(routing: Routing, token: str, channels: GatewayChannels, hooks: HookSettings, name: str) -> None:
    fingerprinter = Fingerprinter(fingerprint_key.load_or_make(hooks.key_file), single=hooks.single_key)
    sinks: list[Sink] = [_journal_sink(hooks, token, name)] if hooks.journal else []
    sinks.append(ReportingSink(Outbox(channels.spool, channels.reports), fingerprinter, routing.upstreams))
    async with Gateway(channels.listener) as gateway:
        route = gateway.open(upstreams_of(routing), sinks, token=token)
        route.only_uid = os.geteuid() if routing.is_public else None
        await command_ended(channels.supervisor)
        if users := stragglers.users_of(token):
            await gateway.stop_recording(route)
        else:
            await gateway.close(route)
        with suppress(OSError), channels.daemon, channels.supervisor:
            channels.supervisor.send(json.dumps({"gaps": route.gaps, "lives_on": bool(users)}).encode())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        # Another program could take the port once it is free, and be sent their credentials.
        while users:
            await asyncio.sleep(_POLL_SECONDS)
            users = [process for process in users if stragglers.has(process, token)] or stragglers.users_of(token)


def upstreams_of(routing: Routing) -> dict[str, Upstream]:
    return {
        name: AssumedUpstream(url, routing.assumed[name], routing.environment)
        if name in routing.assumed
        else Upstream(url, routing.environment)
        for name, url in routing.upstreams.items()
        if url
    }


def _journal_sink(hooks: HookSettings, token: str, name: str) -> Sink:
    session_of = partial(_unnamed_session, hooks.hook_dir)
    return SharedJournalSink(
        hooks.journal,
        token,
        name=name,
        project=os.path.realpath(hooks.project_dir),
        session_of=session_of,
        vouch=partial(_vouch, hooks),
    )


def _unnamed_session(hook_dir: str, call: Call) -> str:
    """Gemini CLI names none in its requests, nor Codex CLI in that for a title. But their hooks run before each."""
    return latest_session(hook_dir) if call.origin.runtime in ("gemini", "codex") else ""


def _vouch(hooks: HookSettings, session: str, head: dict[str, Any]) -> None:
    reporter = Reporter(HookSettings(journal="", environment=hooks.environment))
    event: Any = voucher(session, names.JOURNAL_HEAD, head)
    reporter.report(event)
    reporter.close()
