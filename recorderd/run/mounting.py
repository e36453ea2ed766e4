"""Shows a folder at another's path, to this process and all that it starts, through a mount namespace.

Enter it before a recorder starts, so that the hooks, the daemon and the observer all see what the command sees. It is
no sandbox: it keeps a path from leading to the wrong folder, and that is all.
"""

import ctypes
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from recorderd_durable.paths import home

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_CAPABILITY_VERSION_3 = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def why_not_shown(folder: Path, at: Path) -> str:
    """Empty if `show_at` would work. A child tries it, since there is no way back from half of it."""
    if not at.is_dir():
        return f"{at} is gone"
    if Path(home(os.environ)).resolve().is_relative_to(at):
        return f"{at} holds the home folder"
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            show_at(folder, at)
            os._exit(0)
        except OSError as error:
            os.write(writing, str(error.strerror).encode())
        finally:
            os._exit(1)
    os.close(writing)
    with open(reading, encoding="utf-8") as pipe:
        cause = pipe.read()
    failed = os.waitpid(child, 0)[1]
    return f"this system gives no mount namespace ({cause or 'the attempt was stopped'})" if failed else ""


def show_at(folder: Path, at: Path, keep: Iterable[Path] = ()) -> None:
    """For a process with one thread, which must change its working folder afterwards. Raises `OSError`.

    Each of `keep` that is a folder within `at`, such as the journal's, stays itself.
    """
    user, group = os.geteuid(), os.getegid()
    try:
        _checked(_libc.unshare(_CLONE_NEWNS))
        is_privileged = True
    except PermissionError:
        is_privileged = False
        _checked(_libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text, encoding="ascii")
    _checked(_libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None))  # or the machine would see it
    hidden = sorted({path for path in map(Path.resolve, keep) if at in path.parents and path.is_dir()})
    for source, target in [(os.open(folder, os.O_PATH), at), *((os.open(path, os.O_PATH), path) for path in hidden)]:
        with suppress(FileExistsError):
            target.mkdir(parents=True)
        flags = ctypes.c_ulong(_MS_BIND | _MS_REC)
        _checked(_libc.mount(b"/proc/self/fd/%d" % source, os.fsencode(target), None, flags, None))
        os.close(source)
    if not is_privileged:  # a new user namespace comes with every capability
        _checked(_libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()))


def _checked(result: int) -> None:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
