"""Set up the systemd service from the files that the package carries, or take it out again."""

import os
import shlex
import stat
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from recorderd_durable import files
from recorderd_format.errors import RecorderdError

SOCKET = Path("/run/recorderd/recorderd.sock")

_PACKAGED = Path(__file__).parents[1] / "systemd"
_PACKAGED_COMMAND = "/usr/local/bin/recorderd"
_SOCKETS = ("recorderd.socket", "recorderd-control.socket", "recorderd-gateway.socket")
_SERVICES = ("recorderd.service", "recorderd-witness.service", "recorderd-gateway.service")
_ARCHIVING = ("recorderd-archive.timer", "recorderd-archive.service")
_UNITS = _SOCKETS + _SERVICES + _ARCHIVING
_USERS, _FOLDERS = "sysusers.d/recorderd.conf", "tmpfiles.d/recorderd.conf"
# What is carried, and its place. These are replaced at each install; settings are written once.
_PLACES = {
    **{unit: f"etc/systemd/system/{unit}" for unit in _UNITS},
    **{name: f"etc/{name}" for name in (_USERS, _FOLDERS)},
}
_SETTINGS = ("recorderd.env", "witness.env", "gateway.env", "archive.env")
_HIDDEN_FROM_SERVICES = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")

_NEXT_STEPS = [
    "Settings are in /etc/recorderd/recorderd.env. Heads go to a public timestamp authority unless HIVE_TSA_URL"
    " there says otherwise.",
    f"Let an agent's user in with `usermod -aG recorderd-agents USER`, and set HIVE_RECORDER_SOCKET={SOCKET}.",
    "The group recorderd-readers may read /var/lib/recorderd/records, and recorderd-control may open sandboxes.",
]


class _Action(NamedTuple):
    words: str
    do: Callable[[], object]


def install(*, dry_run: bool, root: Path = Path("/")) -> list[str]:
    """Returns lines to print. Two units are left off: a witness belongs elsewhere, and a gateway needs upstreams."""
    steps = [_write(root / place, _adapted(name), 0o644) for name, place in _PLACES.items()]
    for name in _SETTINGS:
        if not (place := root / "etc/recorderd" / name).exists():
            steps.append(_write(place, (_PACKAGED / name).read_text(), 0o600))  # a URL may hold a password
    under = [] if root == Path("/") else [f"--root={root}"]
    steps += [
        _run("systemd-sysusers", *under, str(root / _PLACES[_USERS])),
        _run("systemd-tmpfiles", *under, "--create", str(root / _PLACES[_FOLDERS])),
    ]
    witness_only = _is_enabled(root, "recorderd-witness.service") and not _is_enabled(root, "recorderd.service")
    if not witness_only:
        steps.append(_run("systemctl", *under, "enable", "recorderd.service"))
    if _is_running(root):
        steps += [
            _run("systemctl", "daemon-reload"),
            # A restart starts its sockets, or leaves them open.
            _run("systemctl", "try-restart" if witness_only else "restart", "recorderd.service"),
            _run("systemctl", "try-restart", "recorderd-witness.service", "recorderd-gateway.service"),
        ]
    blocker = _code_that_others_can_change()
    if blocker and not dry_run:
        raise RecorderdError(blocker)
    lines = _perform(steps, dry_run)
    if dry_run:
        return [*lines, f"But as it is: {blocker}"] if blocker else lines
    if witness_only:
        return [*lines, "This machine is a witness, so the recorder stays off."]
    started = "The service is running." if _is_running(root) else "systemd is not running; the service starts at boot."
    return [*lines, started, *_NEXT_STEPS]


def uninstall(*, dry_run: bool, root: Path = Path("/")) -> list[str]:
    """Returns lines to print. Keys, records, settings and the users who own them all stay."""
    present = [root / place for place in _PLACES.values() if (root / place).exists()]
    if not present:
        return ["The service is not installed."]
    steps, live = [], _is_running(root)
    if units := [path.name for path in present if path.name in _UNITS]:
        steps.append(_run("systemctl", "--now" if live else f"--root={root}", "disable", *units))
    steps += [_Action(f"remove {path}", partial(files.remove, path)) for path in present]
    if live:
        steps.append(_run("systemctl", "daemon-reload"))
    return [*_perform(steps, dry_run), "Keys and records stay in /var/lib/recorderd, and settings in /etc/recorderd."]


def _perform(steps: list[_Action], dry_run: bool) -> list[str]:
    if dry_run:
        return [f"would {step.words}" for step in steps]
    if os.geteuid() != 0:
        raise RecorderdError("changing the system's services needs root; run this with sudo")
    umask = os.umask(0o022)  # sudo keeps its caller's, and the service must be able to enter what is made
    try:
        for step in steps:
            step.do()
    finally:
        os.umask(umask)
    return [step.words for step in steps]


def _write(path: Path, text: str, mode: int) -> _Action:
    def write() -> None:
        files.make_dir(path.parent, 0o755)
        files.replace(path, text.encode(), mode)

    return _Action(f"write {path}", write)


def _run(*command: str) -> _Action:
    def run() -> None:
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        except FileNotFoundError:
            raise RecorderdError(f"the service needs systemd, and {command[0]} is not installed") from None
        if done.returncode:
            raise RecorderdError(f"`{shlex.join(command)}` failed: {' '.join(done.stderr.split())}")

    return _Action(f"run {shlex.join(command)}", run)


def _is_enabled(root: Path, unit: str) -> bool:
    return (root / "etc/systemd/system/multi-user.target.wants" / unit).is_symlink()


def _is_running(root: Path) -> bool:
    return root == Path("/") and os.path.isdir("/run/systemd/system")


def _adapted(name: str) -> str:
    """A packaged file. A service runs this very Python, and sees it even where its sandbox hides the folder."""
    text = (_PACKAGED / name).read_text()
    hidden = [path for path in _code() if any(map(path.is_relative_to, _HIDDEN_FROM_SERVICES))]
    if hidden:
        shown = " ".join(map(_quoted, hidden))
        text = text.replace("ProtectHome=yes", f"ProtectHome=tmpfs\nBindReadOnlyPaths={shown}")
    return text.replace(_PACKAGED_COMMAND, f"{_quoted(sys.executable)} -I -m recorderd")


def _quoted(path: str | Path) -> str:
    escaped = os.fspath(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped}"'


def _code() -> list[Path]:
    """The outermost folders of what the service will run: Python, its environment and this package."""
    folders = {Path(sys.base_prefix), Path(sys.prefix), Path(__file__).parents[2]}
    folders |= {folder.resolve() for folder in folders}
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


def _code_that_others_can_change() -> str | None:
    """Whoever can change the daemon's code has its keys, and the user who ran sudo is often the agent's."""
    python = Path(sys.executable)
    for code in (python, python.resolve(), Path(sysconfig.get_path("purelib")), Path(__file__).resolve()):
        for path in (code, *code.parents):
            status = path.stat()
            others_write = stat.S_IWOTH | (stat.S_IWGRP if status.st_gid else 0)
            if status.st_uid or (status.st_mode & others_write and not status.st_mode & stat.S_ISVTX):
                return (
                    f"a user other than root can change {path}, and through it the service's code. Install recorderd"
                    " for root and run that copy: `sudo python3 -m venv /opt/recorderd`, then install it with"
                    " `sudo /opt/recorderd/bin/pip`"
                )
    return None
