"""Turns the path that a process gives into the file's real path in the agent's view.

The agent's view is the root and the mounts that it started with. A process that has others since gets its files named
as they were named then.
"""

import errno
import os
import stat
from contextlib import ExitStack, suppress

from recorderd_boundary import kernel, mounts, procfs
from recorderd_boundary.kernel import ANY_WAY, ON_ONE_MOUNT, WITHOUT_LINKS, open_in_root

AT_FDCWD = -100
_MOST_LINKS = 40  # as the kernel
_DELETED = b" (deleted)"
_SLASH = ord("/")
_PROC_ROOT_INODE = 1
_NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)

# The real path, and whether the file exists. None where there is neither a file nor a folder to make it in, and for
# what has no name on the machine, such as a pipe.
Resolved = tuple[bytes, bool] | None


class Unresolved(Exception):
    """The process may reach a file by this path, and the observer cannot tell which."""


class PathView:
    def __init__(self, process: int) -> None:
        """The view that this process has now."""
        self.root = os.open(f"/proc/{process}/root", os.O_PATH)
        self._prefix = os.readlink(b"/proc/%d/root" % process)
        self._mounts = mounts.table(process)
        self._namespace = os.readlink(f"/proc/{process}/ns/mnt")
        self._descriptors = os.open("/proc/self/fd", os.O_PATH)
        # Until a process mounts something or changes its root, all have this view, which is much quicker to use.
        self.shared = self._prefix == b"/"
        self.outputs: set[bytes] = set()  # the files that it was given as standard output and error
        for descriptor in (1, 2):
            with suppress(OSError, Unresolved):
                if found := self.of_descriptor(process, descriptor):
                    self.outputs.add(found[0])

    def has_own_mounts(self, thread: int) -> bool:
        return os.readlink(f"/proc/{thread}/ns/mnt") != self._namespace

    def status(self, path: bytes) -> os.stat_result | None:
        if (found := open_in_root(self.root, path, WITHOUT_LINKS[False])) < 0:
            return None
        try:
            return os.fstat(found)
        finally:
            os.close(found)

    def is_folder(self, path: bytes) -> bool:
        return (status := self.status(path)) is not None and stat.S_ISDIR(status.st_mode)

    def read(self, path: bytes, size: int) -> bytes:
        """The start of a regular file. Empty if it cannot be read."""
        if (found := open_in_root(self.root, path, ANY_WAY)) < 0:
            return b""
        try:
            if not stat.S_ISREG(os.fstat(found).st_mode):
                return b""
            opened = os.open(b"%d" % found, os.O_RDONLY | os.O_NONBLOCK, dir_fd=self._descriptors)
            with open(opened, "rb", buffering=0) as file:
                return file.read(size)
        except OSError:
            return b""
        finally:
            os.close(found)

    def resolve(self, thread: int, folder: int, path: bytes, follow: bool, creates: bool = False) -> Resolved:
        """Unless the call `creates`, a file that is absent may be None. Most paths take one system call."""
        if not self.shared or not (whole := path if path[0] == _SLASH else self._joined(thread, folder, path)):
            return self.walk(thread, folder, path, follow)
        found = open_in_root(self.root, whole, WITHOUT_LINKS[follow])
        if found >= 0:
            os.close(found)
            return _normal(whole), True
        if found == -errno.ENOENT and creates:
            if (
                found := open_in_root(self.root, whole.rstrip(b"/").rpartition(b"/")[0] + b"/", WITHOUT_LINKS[True])
            ) < 0:
                return None
            os.close(found)
            return _normal(whole), False
        if found == -errno.ELOOP:  # on one mount no link leads through /proc, where `self` would be the observer
            found = open_in_root(self.root, whole, ON_ONE_MOUNT[follow])
            if found >= 0:
                try:
                    return self._path_of(found), True
                finally:
                    os.close(found)
        return None if found == -errno.ENOENT and not creates else self.walk(thread, folder, path, follow)

    def _joined(self, thread: int, folder: int, path: bytes) -> bytes | None:
        try:
            start = os.readlink(_link(thread, folder))
        except OSError:
            return None
        return start + b"/" + path if start[0] == _SLASH and not start.endswith(_DELETED) else None

    def _path_of(self, descriptor: int) -> bytes:
        try:
            return os.readlink(b"%d" % descriptor, dir_fd=self._descriptors)
        except OSError:  # longer than a page
            raise Unresolved from None

    def of_descriptor(self, thread: int, descriptor: int) -> Resolved:
        return self.walk(thread, descriptor, b"", True)

    def walk(self, thread: int, folder: int, path: bytes, follow: bool, *, in_folder: bool = False) -> Resolved:
        """Name by name, as the kernel will for that thread. `in_folder` takes the folder for the root."""
        with ExitStack() as opened:

            def enter(name: bytes, at: int | None = None, flags: int = 0) -> int:
                descriptor = os.open(name, os.O_PATH | flags, dir_fd=at)
                opened.callback(os.close, descriptor)
                return descriptor

            try:
                root = self.root if self.shared else enter(b"/proc/%d/root" % thread)
                here = enter(_link(thread, folder)) if in_folder or not path.startswith(b"/") else root
            except FileNotFoundError:
                return None
            root = here if in_folder else root
            names, links = _names(path), 0
            while names:
                name = names.pop()
                if name == b".." and self._is_same_place(here, root):
                    continue
                try:
                    found = enter(name, here, os.O_NOFOLLOW)
                    if (names or follow) and stat.S_ISLNK(os.fstat(found).st_mode):
                        if (links := links + 1) > _MOST_LINKS:
                            return None
                        on_procfs = kernel.is_procfs(here)
                        if on_procfs and os.fstat(here).st_ino != _PROC_ROOT_INODE:
                            found = enter(name, here)  # leads to an open file itself, whatever its text says
                        else:
                            own = on_procfs and name in (b"self", b"thread-self")
                            target = _own_folder(thread, here, name) if own else os.readlink(b"", dir_fd=found)
                            names += _names(target)
                            found = root if target.startswith(b"/") else here
                except PermissionError:
                    if _may_pass(thread, here):
                        raise Unresolved from None
                    return self._named(thread, here, b"/".join([name, *reversed(names)]), True)
                except OSError as error:
                    if error.errno not in _NO_SUCH_FILE:
                        raise Unresolved from None
                    is_new = error.errno == errno.ENOENT and not any(rest != b"." for rest in names)
                    return self._named(thread, here, name, False) if is_new else None
                here = found
            return self._named(thread, here, b"", True)

    def _is_same_place(self, one: int, other: int) -> bool:
        return os.path.sameopenfile(one, other) and _mount_id(one) == _mount_id(other)

    def _named(self, thread: int, descriptor: int, rest: bytes, exists: bool) -> Resolved:
        if not (path := self._path_of(descriptor)).startswith(b"/"):
            return None
        status = os.fstat(descriptor)
        name = mounts.below(self._prefix, path)
        if name is None or not (there := self.status(name or b"/")) or not os.path.samestat(there, status):
            path = path.removesuffix(_DELETED)
            if path.startswith(b"/memfd:") and not status.st_nlink:
                return None
            if (name := self._original(thread, descriptor, path)) is None:
                return None
        return (os.path.normpath(name.rstrip(b"/") + b"/" + rest) if rest else name or b"/"), exists

    def _original(self, thread: int, descriptor: int, path: bytes) -> bytes | None:
        wanted = _mount_id(descriptor)
        for mount in mounts.table(thread):
            if mount.id == wanted:
                if (seen := mounts.below(os.readlink(b"/proc/%d/root" % thread), path)) is not None:
                    return mounts.original(seen or b"/", mount, self._mounts)
        if any(mount.id == wanted for mount in self._mounts) and self._prefix == b"/":
            return path
        raise Unresolved  # a mount that is attached nowhere, or in a third process's namespace


def _normal(path: bytes) -> bytes:
    """Of a path through no link, where `..` is the folder before."""
    if b"/." in path or b"//" in path or path[-1] == _SLASH:
        return b"/" + os.path.normpath(path).lstrip(b"/")
    return path


def _link(thread: int, folder: int) -> bytes:
    return b"/proc/%d/cwd" % thread if folder == AT_FDCWD else b"/proc/%d/fd/%d" % (thread, folder)


def _names(path: bytes) -> list[bytes]:
    """Last first. A slash at the end makes the kernel follow a link there."""
    return [name or b"." for name in reversed(path.lstrip(b"/").split(b"/"))] if path.strip(b"/") else []


def _may_pass(thread: int, folder: int) -> bool:
    """Where the observer may not: as root of a user namespace, it ignores the modes of its user's own folders."""
    capabilities = int(procfs.field(procfs.read(thread, "status"), b"CapEff")[0], 16)
    return bool(capabilities) and os.fstat(folder).st_uid == os.geteuid()


def _mount_id(descriptor: int) -> int:
    return int(procfs.field(procfs.read(os.getpid(), f"fdinfo/{descriptor}"), b"mnt_id")[0])


def _own_folder(thread: int, proc: int, name: bytes) -> bytes:
    """What `self` or `thread-self` is for the thread in this mount of /proc, which may be of any pid namespace."""
    status = procfs.read(thread, "status")
    ids = list(zip(procfs.field(status, b"NStgid"), procfs.field(status, b"NSpid"), strict=True))
    if os.fstat(proc).st_dev != os.stat("/proc").st_dev:
        namespace = os.readlink(b"/proc/%d/ns/pid" % thread)
        for pair in reversed(ids):
            with suppress(OSError):
                if os.readlink(pair[0] + b"/ns/pid", dir_fd=proc) == namespace:
                    ids = [pair]
                    break
    return ids[0][0] if name == b"self" else b"%s/task/%s" % ids[0]
