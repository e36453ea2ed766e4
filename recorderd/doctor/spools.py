"""Checks for waiting events: in the spool of each hook in use, and in abandoned spools."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from recorderd.datadir.layout import DataFolder
from recorderd.doctor.finding import Finding
from recorderd.install.runtimes.base import hook_program
from recorderd_format.text import counted
from recorderd_hook.settings import HookSettings
from recorderd_hook.spool import Spool


def examine(in_use: list[HookSettings], folders: list[DataFolder]) -> Iterator[Finding]:
    yield from map(_active, in_use)
    seen = {os.path.realpath(settings.spool_dir) for settings in in_use}
    for folder in folders:
        for path in sorted(
            [*folder.root.glob(f"{folder.hook_dir.name}*/"), *folder.hook_dir.glob("spool-*/"), *folder.runs.glob("*/")]
        ):
            if os.path.realpath(path) not in seen:
                seen.add(os.path.realpath(path))
                yield from _abandoned(path, folder)


def can_write(folder: Path) -> bool:
    nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.exists(place))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def _active(settings: HookSettings) -> Finding:
    folder = settings.spool_dir
    try:
        if not can_write(Path(folder)):
            raise PermissionError(0, "it cannot be written")
        waiting, lost = Spool(folder).backlog()
    except OSError as error:
        message = f"While the daemon is away, events cannot wait in {folder}: {error.strerror}."
        return Finding("spool", "problem", message, "Give hooks a folder that they can write, with --hook-dir.")
    if not waiting and not lost:
        return Finding("spool", "ok", f"No event waits in {folder}.")
    flush = _flush(folder, "" if settings.on_demand else settings.socket, settings.data_dir)
    return _backlog(folder, waiting, lost, f"The next hook delivers it, or {flush} does now.")


def _abandoned(path: Path, folder: DataFolder) -> Iterator[Finding]:
    try:
        waiting, lost = Spool(str(path)).backlog()
    except OSError as error:
        yield Finding("spool", "warning", f"The spool in {path} cannot be read: {error.strerror}.", "Ask as its owner.")
        return
    if not waiting and not lost:
        return
    if path.parent == folder.runs:
        again = shlex.join(["recorderd", "run", "--dir", str(folder.root), "--", "true"])
        fix = f"It belongs to a `recorderd run`. If that has ended, the next one takes it in: `{again}`."
    elif path.parent == folder.hook_dir:
        unattested = _flush(path, "", folder.root).replace("`", "`HIVE_TSA_URL=off HIVE_WITNESS_URL=off ", 1)
        fix = f"It waits for a session with other settings than those here. Or run {unattested}."
    elif path == folder.hook_dir:
        fix = f"The next daemon of your own takes it in, under its settings. Or run {_flush(path, '', folder.root)}."
    else:
        fix = f"It is for a socket that no hook here uses. Run {_flush(path, 'SOCKET', folder.root)} with that socket."
    yield _backlog(path, waiting, lost, fix)


def _backlog(folder: str | Path, waiting: int, lost: int, fix: str) -> Finding:
    message = f"The spool in {folder} holds {counted(waiting, 'event')}"
    if lost:
        return Finding("spool", "problem", f"{message}, and counts {lost:,} as lost.", fix)
    return Finding("spool", "warning", f"{message}.", fix)


def _flush(hook_dir: str | Path, socket: str, data_dir: str | Path) -> str:
    where = [f"--socket={socket}"] if socket else ["--socket=", f"--dir={data_dir}"]
    return f"`{shlex.join([hook_program(), '--flush', *where, f'--hook-dir={hook_dir}'])}`"
