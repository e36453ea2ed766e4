"""Runs a command against a recording, and stops it at the first difference."""

import asyncio
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from recorderd.datadir.layout import DataFolder
from recorderd.replay import pinning
from recorderd.replay.workspace import Workspace
from recorderd.run import mounting
from recorderd.run.gateway_process import upstreams_of
from recorderd.run.upstreams.base import Routing, without_proxy_for_loopback
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_gateway.replaying import Replay, Replayer
from recorderd_gateway.server import Gateway
from recorderd_journal.folder import run_store
from recorderd_journal.fork.sessions.rewriting import path_rewriter, rewrite_files
from recorderd_journal.redaction.redactor import Redactor
from recorderd_journal.redaction.seen_secrets import SeenSecrets
from recorderd_journal.replay.matching import Divergence, Matcher
from recorderd_journal.replay.normalizing import Normalizer
from recorderd_journal.replay.recording import Recording
from recorderd_journal.rules import Redaction, read_rules
from recorderd_journal.shared_file import stored_secrets
from recorderd_journal.snapshots.repository import commits_made


class Options(NamedTuple):
    until: int | None
    ignored: Sequence[re.Pattern[str]]
    output_to_stderr: bool


class ReplayResult(NamedTuple):
    divergence: Divergence | None
    status: int  # the command's; negative for a signal
    served: int
    live_calls: int
    refused: int  # requests that were no model calls


def replay(
    journal: Path,
    recording: Recording,
    command: list[str],
    copy: Workspace,
    scratch: Path,
    options: Options,
    notify: Callable[[str], None],
) -> ReplayResult:
    """This process stays in the copy's mount namespace."""
    secrets = SeenSecrets(stored_secrets(run_store(journal.parent, journal.stem)))
    redactor = Redactor(read_rules(journal.parent)[0] or Redaction(), secrets)
    shown = copy.original
    to_copy: Callable[[str], str] = str
    if why := mounting.why_not_shown(copy.folder, copy.original):
        notify(f"{why}, so paths are rewritten from {copy.original} to {copy.folder}")
        shown, to_copy = copy.folder, _rewriter(copy)
        rewrite_files(copy.original, copy.folder)
    else:
        mounting.show_at(copy.folder, copy.original, [journal.parent, DataFolder().root, scratch, copy.folder])
    os.chdir(shown / copy.cwd)
    goes_live = options.until is not None
    environment = {name: to_copy(value) for name, value in pinning.environment_for(goes_live).items()}
    environment["PWD"], command = os.getcwd(), list(map(to_copy, command))
    routing = pinning.routing_for(command, environment, recording.runtime, goes_live)
    normalizer = Normalizer(
        redactor, recording.times, to_copy, options.ignored, lambda: (recording.commits, commits_made(f"{shown}/.git"))
    )
    matcher = Matcher(recording.calls, normalizer, options.until)
    return asyncio.run(_serve(Replay(matcher, goes_live=goes_live), routing, command, environment, scratch, options))


def _rewriter(copy: Workspace) -> Callable[[str], str]:
    """Claude Code also names its own folders for a project after the path."""
    rewrite = path_rewriter(copy.original, copy.folder)
    old, new = (f"/{re.sub('[^A-Za-z0-9]', '-', str(top / copy.cwd))}/" for top in (copy.original, copy.folder))
    return lambda text: rewrite(text).replace(old, new)


async def _serve(
    replay: Replay, routing: Routing, command: list[str], environment: dict[str, str], scratch: Path, options: Options
) -> ReplayResult:
    live = upstreams_of(routing) if options.until is not None else {}
    async with Gateway() as gateway:
        route = gateway.open({name: Replayer(replay, live.get(name)) for name in routing.upstreams}, [])
        route.only_uid = os.geteuid() if routing.is_public else None
        urls = {name: route.url(name) for name in routing.upstreams}
        variables = {variable: urls[name] for name, variable in routing.variables.items()}
        variables |= without_proxy_for_loopback(routing.environment)
        argv = routing.pin(command, urls, variables, scratch)
        try:
            process = await asyncio.create_subprocess_exec(
                *argv, env=environment | variables, stdout=sys.stderr if options.output_to_stderr else None
            )
        except OSError as error:
            raise BadData(f"cannot run {command[0]}: {error.strerror}") from None
        status = await _supervise(process, replay.stopped)
    for upstream in live.values():
        await upstream.close()
    divergence = replay.divergence or replay.matcher.missing()
    return ReplayResult(divergence, status, replay.matcher.served, replay.live_calls, replay.refused)


async def _supervise(process: asyncio.subprocess.Process, stopped: asyncio.Event) -> int:
    loop = asyncio.get_running_loop()
    for from_terminal in (signal.SIGINT, signal.SIGQUIT):  # the command gets these by itself
        loop.add_signal_handler(from_terminal, lambda: None)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(ending, stopped.set)
    ended, stopping = asyncio.ensure_future(process.wait()), asyncio.ensure_future(stopped.wait())
    await asyncio.wait([ended, stopping], return_when=asyncio.FIRST_COMPLETED)
    if not ended.done():  # left alone, it might retry for minutes, or turn to another provider
        family = _with_descendants(process.pid)
        _signal(family, signal.SIGTERM)
        await asyncio.wait([ended], timeout=limits.REPLAY_STOP_SECONDS)
        _signal(family + ([] if ended.done() else _with_descendants(process.pid)), signal.SIGKILL)
    return await ended


def _with_descendants(first: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            parent = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(int(name))
    family = [first]
    for member in family:
        family += children.get(member, [])
    return family


def _signal(processes: list[int], number: int) -> None:
    for process in processes:
        with suppress(OSError):
            os.kill(process, number)
