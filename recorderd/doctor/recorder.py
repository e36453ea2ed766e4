"""Checks what a hook needs of its daemon: the socket, the keys and the policies."""

import json
import os
import stat
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from recorderd.control import Control, default_socket
from recorderd.daemon.config import read_admission
from recorderd.datadir.keys import PEM, PQ_SEED
from recorderd.datadir.layout import DataFolder
from recorderd.doctor.finding import Finding
from recorderd.doctor.spools import can_write
from recorderd_durable.unix_socket import SocketClient
from recorderd_format import names
from recorderd_format.errors import BadData, RecorderdError
from recorderd_format.fingerprint import parse_key
from recorderd_format.text import counted
from recorderd_hook.on_demand import start_daemon
from recorderd_hook.settings import HookSettings

_TIMEOUT = 5


def examine(settings: HookSettings, *, start: bool) -> Generator[Finding, None, dict[str, Any]]:
    """Returns what the daemon says of itself. With `start`, the user's own is started as a hook would start it."""
    folder, client = DataFolder(settings.data_dir), settings.client()
    answer: dict[str, Any] = {}
    try:
        if settings.on_demand and start:
            start_daemon(settings, client, time.monotonic() + 2 * _TIMEOUT)
        answer = client.ask({"ping": True}, _TIMEOUT)
        if not answer.get("ok"):
            raise ConnectionError(answer.get("error"))
    except OSError as error:
        yield _no_answer(settings, error, start)
    else:
        yield Finding("socket", "ok", f"{answer.get('recorder')} answers at {client.path}.")
        if settings.on_demand and client.path != settings.socket and _listens(settings.socket):
            yield Finding(
                "socket",
                "warning",
                f"Hooks pass over the daemon at {settings.socket}, and so its admission, since it has other witnesses "
                "or authorities than you have set here.",
                "Stop it, start it with the same ones, or name it with HIVE_RECORDER_SOCKET.",
            )
        yield from _health(folder)
    finally:
        client.close()
    yield from _keys(settings, folder, answer.get("mode"))
    return answer


def _listens(path: str) -> bool:
    with suppress(OSError), closing(SocketClient(path)) as client:
        client.connect(time.monotonic() + _TIMEOUT)
        return True
    return False


def _no_answer(settings: HookSettings, error: OSError, started: bool) -> Finding:
    if settings.on_demand and not started:
        return Finding("socket", "ok", "No socket is set, so the first hook will start a daemon of your own.")
    if settings.on_demand:
        fix = f"The end of {DataFolder(settings.data_dir).log} says why."
    elif isinstance(error, PermissionError):
        fix = "Join the group that owns the socket, and log in again."
    else:
        fix = "Start `recorderd serve` with that socket. Until then, events wait in the spool."
    return Finding("socket", "problem", f"No daemon answers at {settings.socket}: {error.strerror or error}.", fix)


def _health(folder: DataFolder) -> Iterator[Finding]:
    """What the daemon says of itself, to those who may ask."""
    try:
        health = Control(os.environ.get("HIVE_RECORDER_CONTROL") or default_socket(folder)).health()
    except (RecorderdError, OSError):
        return
    if not health["ok"]:
        yield Finding("socket", "problem", f"The daemon cannot write: {health['error']}.", "Free or mend its disk.")
    for party in health.get("parties", ()):
        if party["trouble"]:
            message = f"The daemon waits for {party['url']}, for {counted(party['backlog'], 'record')}."
            yield Finding(
                "witness" if party["kind"] == "witness" else "authority", "problem", message, party["trouble"]
            )


def _keys(settings: HookSettings, folder: DataFolder, mode: object) -> Iterator[Finding]:
    if mode == names.MODE_SERVICE:
        yield Finding("keys", "ok", "The daemon holds the signing keys under another user.")
    elif mode or settings.on_demand:
        yield Finding(
            "keys",
            "warning",
            "An agent that runs as you can read the signing keys, and so could rewrite what no witness has seen.",
            "Run the daemon under its own user (`recorderd install --service`), and the agent not as root.",
        )
    for secret in dict.fromkeys((folder.keys / PEM, folder.keys / PQ_SEED, Path(settings.key_file))):
        if _anyone_reads(secret):
            yield Finding("keys", "problem", f"Every user can read {secret}.", f"Run `chmod 600 {secret}`.")
    try:
        parse_key(Path(settings.key_file).read_bytes())
    except FileNotFoundError:
        if not can_write(Path(settings.key_file).parent):
            message = f"Hooks cannot make {settings.key_file}, so their events have no fingerprints."
            yield Finding("keys", "problem", message, "Give them a folder that they can write, with --hook-dir.")
    except (OSError, BadData) as error:
        message = f"Hooks cannot use {settings.key_file}: {getattr(error, 'strerror', error)}."
        yield Finding("keys", "problem", message, "Restore it, and let the agent's user read it.")


def _anyone_reads(path: Path) -> bool:
    """Judged by the file and its own folder: those above may be opened at any time."""
    try:
        return bool(path.stat().st_mode & stat.S_IROTH and path.parent.stat().st_mode & stat.S_IXOTH)
    except OSError:
        return False


def policies(data_dirs: set[Path]) -> Iterator[Finding]:
    """This project's, and those that a daemon has refused and that are still bad."""
    _, own = HookSettings(socket="").admission(os.getcwd())
    refused = [path for root in sorted(data_dirs) for path in _refused(DataFolder(root))]
    for path in dict.fromkeys([own, *refused] if own else refused):
        if os.path.lexists(path) or path == own:
            try:
                read_admission(path)
            except BadData as error:
                yield Finding("policy", "problem", f"Every call counts as outside under {error}.", "Mend that file.")
            else:
                yield Finding("policy", "ok", f"The policy {path} is sound.")


def _refused(folder: DataFolder) -> Iterator[str]:
    for complaint in sorted(folder.bad_policies.glob("*.json")):
        try:
            yield str(json.loads(complaint.read_bytes())["policy"])
        except (OSError, ValueError, KeyError, TypeError):
            continue  # the daemon has just removed it
