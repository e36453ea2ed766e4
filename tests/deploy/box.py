"""A process with a root folder of its own: the host's /usr, and nothing else that it is not given."""

import os
import signal
from pathlib import Path

from tests.support import run


class Box:
    """`mounts` are (source, path inside, writable). Nothing else can be written, and the environment is `env` alone."""

    def __init__(self, mounts, env):
        self.prefix = ["bwrap", "--unshare-pid", "--die-with-parent", "--clearenv", "--proc", "/proc", "--dev", "/dev"]
        for top in filter(Path.exists, map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib64"))):
            self.prefix += ["--symlink", top.readlink(), top] if top.is_symlink() else ["--ro-bind", top, top]
        for source, inside, writable in sorted(mounts, key=lambda mount: Path(mount[1])):
            for parent in reversed(Path(inside).parents[:-1]):
                self.prefix += ["--dir", parent]
            self.prefix += ["--bind" if writable else "--ro-bind", source, inside]
        for name, value in {"PATH": "/usr/bin:/usr/sbin", **env}.items():
            self.prefix += ["--setenv", name, value]
        self.prefix += ["--remount-ro", "/", "--chdir", "/"]

    def run(self, *command, **options):
        return run(*self.prefix, *command, **options)


def as_user(uid, gid, *groups):
    """Words to put before a command."""
    others = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
    return "setpriv", f"--reuid={uid}", f"--regid={gid}", others, "--no-new-privs", "--bounding-set=-all"


def terminate_innermost(process):
    """bubblewrap and strace do not pass a signal on."""
    pid = process.pid
    while children := Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        pid = int(children[0])
    os.kill(pid, signal.SIGTERM)
