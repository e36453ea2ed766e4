"""Whether the machine's OCI runtimes take the flag that keeps signals from a call. Those that do not, refuse it."""

import re
import subprocess
from contextlib import suppress
from shutil import which

import msgspec

from recorderd_boundary import seccomp
from recorderd_boundary.profile import WAIT_KILLABLE
from recorderd_format.errors import BadData

_USUAL = ("crun", "runc")
_KERNEL = (5, 19)
_CRUN = (1, 8)  # which has the flag, and not yet the command `features`


def take_killable(given: str | None) -> bool:
    """Unless one is given, each that is installed must, since an engine may use any."""
    if given and not which(given):
        raise BadData(f"there is no OCI runtime {given}")
    runtimes = [given] if given else [*filter(None, map(which, _USUAL))]
    return seccomp.kernel_version() >= _KERNEL and bool(runtimes) and all(map(_takes_killable, runtimes))


def _takes_killable(runtime: str) -> bool:
    with suppress(msgspec.DecodeError, KeyError, TypeError):
        if WAIT_KILLABLE in msgspec.json.decode(_said(runtime, "features"))["linux"]["seccomp"]["supportedFlags"]:
            return True
    version = re.match(rb"crun version (\d+)\.(\d+)", _said(runtime, "--version"))
    return version is not None and tuple(map(int, version.groups())) >= _CRUN


def _said(*command: str) -> bytes:
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).stdout
