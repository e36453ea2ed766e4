"""Reads the calls that open, make, change, remove or mount a file, or reach into another process."""

import os
import struct
from collections.abc import Callable, Sequence

from recorderd_boundary import procfs
from recorderd_boundary.calls import Access, Reader, signed
from recorderd_boundary.kernel import Memory
from recorderd_boundary.own_files import API_CODE, OwnFiles
from recorderd_boundary.view import AT_FDCWD, PathView, Resolved, Unresolved
from recorderd_format.observations import Kind

AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW, _AT_EMPTY_PATH = 0x100, 0x400, 0x1000
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_OWN_DESCRIPTORS = (b"/dev/stdout", b"/dev/stderr", b"/dev/fd/", b"/proc/self/fd/")
_RESOLVE_IN_ROOT = 0x10
_MS_REMOUNT, _MS_BIND, _MS_MOVE, _MS_PROPAGATION = 0x20, 0x1000, 0x2000, 0x1E0000
_MS_MAGIC_MASK, _MS_MAGIC = 0xFFFF0000, 0xC0ED0000
_OPEN_TREE_CLONE = 1
_FSCONFIG_SET_STRING, _FSCONFIG_SET_PATH, _FSCONFIG_SET_PATH_EMPTY, _FSCONFIG_SET_FD = 1, 3, 4, 5
_LAYERS = (b"source", b"lowerdir", b"lowerdir+", b"datadir+", b"upperdir", b"workdir")
_PTRACE_ATTACH, _PTRACE_SEIZE = 16, 0x4206

# Where a path is among a call's arguments: the index of its folder's descriptor, and of its text. Either may be absent.
_Place = tuple[int | None, int | None]
_FIRST, _SECOND, _DESCRIPTOR = (None, 0), (None, 1), (0, None)
_AT, _SECOND_AT = (0, 1), (2, 3)


class FileCalls:
    def __init__(
        self, view: PathView, memory: Memory, shows_no_environment: Callable[[int], bool], own: OwnFiles
    ) -> None:
        self._own = own
        self._view, self._memory, self._shows_no_environment = view, memory, shows_no_environment

    def readers(self) -> dict[str, Reader]:
        change, make = self._changes, self._makes
        return {
            "openat": lambda thread, _, given: self._open(thread, signed(given[0]), given[1], given[2]),
            "open": lambda thread, _, given: self._open(thread, AT_FDCWD, given[0], given[1]),
            "creat": lambda thread, _, given: self._open(thread, AT_FDCWD, given[0], os.O_CREAT | os.O_WRONLY),
            "openat2": self._openat2,
            "open_by_handle_at": self._open_by_handle,
            **dict.fromkeys(("mkdir", "mknod"), make(_FIRST)),
            **dict.fromkeys(("mkdirat", "mknodat"), make(_AT)),
            "symlink": make(_SECOND),
            "symlinkat": make((1, 2)),
            "link": lambda thread, _, given: self._link(thread, given, _FIRST, _SECOND, 0),
            "linkat": lambda thread, _, given: self._link(thread, given, _AT, _SECOND_AT, given[4]),
            "rename": lambda thread, _, given: self._rename(thread, given, _FIRST, _SECOND),
            **dict.fromkeys(
                ("renameat", "renameat2"), lambda thread, _, given: self._rename(thread, given, _AT, _SECOND_AT)
            ),
            **dict.fromkeys(("unlink", "rmdir", "lchown", "lsetxattr", "lremovexattr"), change(_FIRST, follow=False)),
            "unlinkat": change(_AT, follow=False),
            **dict.fromkeys(
                ("truncate", "chmod", "chown", "utime", "utimes", "setxattr", "removexattr"), change(_FIRST)
            ),
            **dict.fromkeys(("fchmod", "fchown", "fsetxattr", "fremovexattr"), change(_DESCRIPTOR)),
            **dict.fromkeys(("fchmodat", "futimesat"), change(_AT)),
            **dict.fromkeys(("setxattrat", "removexattrat"), change(_AT, flags=2)),
            **dict.fromkeys(("fchmodat2", "utimensat"), change(_AT, flags=3)),
            **dict.fromkeys(("fchownat", "file_setattr"), change(_AT, flags=4)),
            "mount": self._mount,
            "umount2": lambda thread, _, given: self._mount_point(thread, self.find(thread, given, _FIRST)),
            **dict.fromkeys(("open_tree", "open_tree_attr"), self._open_tree),
            "move_mount": lambda thread, _, given: self._mount_point(thread, self.find(thread, given, _SECOND_AT)),
            "fsconfig": self._fsconfig,
            **dict.fromkeys(("chroot", "fchroot", "pivot_root", "setns"), self._leaves_view),
            "ptrace": lambda _, own, given: (
                _memory_of("write", given[1], own) if given[0] in (_PTRACE_ATTACH, _PTRACE_SEIZE) else ()
            ),
            "process_vm_readv": lambda _, own, given: _memory_of("read", given[0], own),
            "process_vm_writev": lambda _, own, given: _memory_of("write", given[0], own),
            "pidfd_getfd": self._takes_descriptor,
        }

    def find(
        self, thread: int, given: Sequence[int], place: _Place, follow: bool = True, creates: bool = False
    ) -> Resolved:
        """With no path, or an empty one, it is the descriptor's own file."""
        folder = AT_FDCWD if place[0] is None else signed(given[place[0]])
        if path := self._text(thread, 0 if place[1] is None else given[place[1]]):
            return self._view.resolve(thread, folder, path, follow, creates)
        return None if place[0] is None else self._view.of_descriptor(thread, folder)

    def _text(self, thread: int, address: int) -> bytes:
        return self._memory.string(thread, address) if address else b""

    def _open(self, thread: int, folder: int, address: int, flags: int, in_folder: bool = False) -> Sequence[Access]:
        if flags & os.O_PATH or not address or not (path := self._memory.string(thread, address)):
            return ()  # O_PATH gives no access, and what is done with it later is seen then
        creates = flags & os.O_CREAT != 0
        only_new = creates and flags & os.O_EXCL
        follow = not (only_new or flags & os.O_NOFOLLOW)
        if in_folder:
            found = self._view.walk(thread, folder, path, follow, in_folder=True)
        else:
            found = self._view.resolve(thread, folder, path, follow, creates)
        if not found:
            return ()
        real, exists = found
        if not exists:
            return (("write", real, False),) if creates else ()
        if only_new or (real in self._view.outputs and flags & os.O_WRONLY and path.startswith(_OWN_DESCRIPTORS)):
            return ()
        if API_CODE in real and real.endswith((b".py", b".pyc")):
            self._own.imports_api(thread)
        if real.endswith(b"/environ") and real.startswith(b"/proc/") and self._shows_no_environment(thread):
            return ()
        return (("write" if flags & _WRITING else "read", real, False),)

    def _openat2(self, thread: int, _: int, given: Sequence[int]) -> Sequence[Access]:
        if not given[2]:
            return ()
        flags, _, resolve = struct.unpack("QQQ", self._memory.read(thread, given[2], 24))
        return self._open(thread, signed(given[0]), given[1], flags, bool(resolve & _RESOLVE_IN_ROOT))

    def _open_by_handle(self, *_: object) -> Sequence[Access]:
        raise Unresolved

    def _changes(self, place: _Place, *, follow: bool = True, flags: int | None = None) -> Reader:
        def reader(thread: int, _: int, given: Sequence[int]) -> Sequence[Access]:
            follows = follow if flags is None else not given[flags] & AT_SYMLINK_NOFOLLOW
            return existing("write", self.find(thread, given, place, follows))

        return reader

    def _makes(self, place: _Place) -> Reader:
        return lambda thread, _, given: new(self.find(thread, given, place, False, True))

    def _link(self, thread: int, given: Sequence[int], old: _Place, name: _Place, flags: int) -> Sequence[Access]:
        """Whatever is done by the new name is done to the old file, so that counts as written."""
        if not (made := new(self.find(thread, given, name, False, True))):
            return ()
        source = self.find(thread, given, old, bool(flags & _AT_SYMLINK_FOLLOW))
        return [*existing("write", source), *made] if flags & _AT_EMPTY_PATH or (source and source[1]) else ()

    def _rename(self, thread: int, given: Sequence[int], old: _Place, name: _Place) -> Sequence[Access]:
        source, target = self.find(thread, given, old, False), self.find(thread, given, name, False, True)
        if not (source and source[1] and target):
            return ()
        tree = self._view.is_folder(source[0]) or self._view.is_folder(target[0])
        return [("write", source[0], tree), ("write", target[0], tree)]

    def _mount(self, thread: int, _: int, given: Sequence[int]) -> Sequence[Access]:
        flags = given[3] & ~_MS_MAGIC_MASK if given[3] & _MS_MAGIC_MASK == _MS_MAGIC else given[3]
        if flags & (_MS_REMOUNT | _MS_PROPAGATION) and flags & (_MS_REMOUNT | _MS_BIND) != _MS_BIND:
            return ()  # shows no file that was not there
        seen = list(self._mount_point(thread, self.find(thread, given, _SECOND)))
        if flags & (_MS_BIND | _MS_MOVE):  # each file under it is still seen by its own name
            return [*existing("read", self.find(thread, given, _FIRST)), *seen]
        options = [b"source=" + self._text(thread, given[0]), *self._text(thread, given[4]).split(b",")]
        return seen + [access for option in options for access in self._layers(thread, *option.partition(b"=")[::2])]

    def _layers(self, thread: int, key: bytes, paths: bytes) -> Sequence[Access]:
        """The device of a new file system, or the folders of an overlay. Their files get other names for good."""
        if key not in _LAYERS or (key == b"source" and b"/" not in paths):
            return ()
        kind: Kind = "write" if key in (b"upperdir", b"workdir") else "read"
        found = (self._view.resolve(thread, AT_FDCWD, path, True) for path in paths.split(b":") if path)
        return [access for each in found for access in existing(kind, each, tree=True)]

    def _mount_point(self, thread: int, found: Resolved) -> Sequence[Access]:
        """In a namespace of the process's own, a mount changes nothing for the machine."""
        self._view.shared = False
        return existing("read" if self._view.has_own_mounts(thread) else "write", found)

    def _open_tree(self, thread: int, _: int, given: Sequence[int]) -> Sequence[Access]:
        if not given[2] & _OPEN_TREE_CLONE:
            return ()
        self._view.shared = False
        return existing("read", self.find(thread, given, _AT, not given[2] & AT_SYMLINK_NOFOLLOW))

    def _fsconfig(self, thread: int, _: int, given: Sequence[int]) -> Sequence[Access]:
        self._view.shared = False
        if signed(given[1]) == _FSCONFIG_SET_STRING:
            return self._layers(thread, self._text(thread, given[2]), self._text(thread, given[3]))
        if signed(given[1]) in (_FSCONFIG_SET_PATH, _FSCONFIG_SET_PATH_EMPTY, _FSCONFIG_SET_FD):
            return existing("write", self.find(thread, given, (4, 3)), tree=True)
        return ()

    def _leaves_view(self, *_: object) -> Sequence[Access]:
        self._view.shared = False
        return ()

    def _takes_descriptor(self, thread: int, own: int, given: Sequence[int]) -> Sequence[Access]:
        try:
            other = procfs.field(procfs.read(thread, f"fdinfo/{signed(given[0])}"), b"Pid")
        except FileNotFoundError:
            return ()
        return _memory_of("write", int(other[0]), own) if other else ()


def existing(kind: Kind, found: Resolved, *, tree: bool = False) -> Sequence[Access]:
    return ((kind, found[0], tree),) if found and found[1] else ()


def new(found: Resolved) -> Sequence[Access]:
    """A call that makes a name does nothing if it is taken."""
    return (("write", found[0], False),) if found and not found[1] else ()


def _memory_of(kind: Kind, process: int, own: int) -> Sequence[Access]:
    return ((kind, b"/proc/%d/mem" % signed(process), False),) if 0 < signed(process) != own else ()
