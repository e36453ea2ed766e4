"""The system calls that Python lacks, at least as conda and uv build it. Every failure is an `OSError`."""

import ctypes
import errno
import os
import struct

PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN, _OPENAT2, _PIDFD_GETFD = 424, 434, 437, 438  # the same on every architecture
_RESOLVE_NO_XDEV, _RESOLVE_NO_SYMLINKS, _RESOLVE_IN_ROOT = 0x01, 0x04, 0x10
_PROC_SUPER_MAGIC = 0x9FA0
_PAGE = 4096  # no architecture's is smaller
_PATH_MAX = 4096
_USUAL_PATH = 256

_libc = ctypes.CDLL(None, use_errno=True)
ioctl = _libc.ioctl  # unlike `fcntl.ioctl`, with no copy of its buffer and no retry after a signal


def _checked(result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def syscall(number: int, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    return _checked(_libc.syscall(ctypes.c_long(number), *words))


def prctl(option: int, value: int | bytes) -> None:
    zero = ctypes.c_ulong(0)
    _checked(_libc.prctl(option, ctypes.c_ulong(value) if isinstance(value, int) else value, zero, zero, zero))


def shield() -> None:
    """Keeps the same user's other processes out of the memory and descriptors of this one, and of its forks."""
    prctl(PR_SET_DUMPABLE, 0)


def pidfd_open(process_id: int) -> int:
    return syscall(_PIDFD_OPEN, process_id, 0)


def pidfd_send_signal(process: int, number: int) -> None:
    syscall(_PIDFD_SEND_SIGNAL, process, number, 0, 0)


def copy_descriptor(process_id: int, descriptor: int) -> int:
    process = pidfd_open(process_id)
    try:
        return syscall(_PIDFD_GETFD, process, descriptor, 0)
    finally:
        os.close(process)


def is_procfs(descriptor: int) -> bool:
    statfs = (ctypes.c_long * 16)()
    _checked(_libc.fstatfs(descriptor, statfs))
    return bool(statfs[0] == _PROC_SUPER_MAGIC)


def _how(flags: int, resolve: int) -> bytes:
    return struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC | flags, 0, _RESOLVE_IN_ROOT | resolve)


# For `open_in_root`, by whether a link at the path's end is followed.
WITHOUT_LINKS = (_how(os.O_NOFOLLOW, _RESOLVE_NO_SYMLINKS), _how(0, _RESOLVE_NO_SYMLINKS))
ON_ONE_MOUNT = (_how(os.O_NOFOLLOW, _RESOLVE_NO_XDEV), _how(0, _RESOLVE_NO_XDEV))
ANY_WAY = _how(0, 0)
_HOW_SIZE = ctypes.c_size_t(24)
_syscall = _libc.syscall


def open_in_root(root: int, path: bytes, how: bytes) -> int:
    """An O_PATH descriptor, or minus the error's number: most paths are absent, and an exception costs more."""
    descriptor: int = _syscall(_OPENAT2, root, path, how, _HOW_SIZE)
    return descriptor if descriptor >= 0 else -ctypes.get_errno()


class Memory:
    """Reads other processes' memory. For one thread, since it keeps its buffers."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(_PAGE)
        self._bytes = memoryview(self._buffer).cast("B")
        self._local = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), _PAGE)
        self._remote = (ctypes.c_size_t * 2)()
        self._one, self._zero = ctypes.c_ulong(1), ctypes.c_ulong(0)
        self._readv = _libc.process_vm_readv

    def read(self, thread: int, address: int, size: int) -> bytes:
        """At most a page."""
        remote = self._remote
        remote[0], remote[1] = address, size
        if (count := self._readv(thread, self._local, self._one, remote, self._one, self._zero)) != size:
            _checked(count)
            raise OSError(errno.EFAULT, "the memory ends early")
        return self._bytes[:size].tobytes()

    def string(self, thread: int, address: int) -> bytes:
        """Empty if it is too long for a path, which the kernel refuses as it does an empty one."""
        remote = self._remote  # at first as `read` does, with no call between: this is the observer's busiest code
        remote[0], remote[1] = address, _USUAL_PATH
        if self._readv(thread, self._local, self._one, remote, self._one, self._zero) == _USUAL_PATH:
            if len(text := self._buffer.value) < _USUAL_PATH:
                return text
        text = b""
        while len(text) < _PATH_MAX:
            size = min(_PAGE - address % _PAGE, _USUAL_PATH)  # the next page may not be mapped
            part, end, _ = self.read(thread, address, size).partition(b"\0")
            if end:
                return text + part
            text += part
            address += size
        return b""
