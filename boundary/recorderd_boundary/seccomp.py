"""The filter that makes a process tree's calls wait for a listener, and the listener's side of that."""

import ctypes
import errno
import fcntl
import mmap
import os
import select
import struct
from contextlib import suppress

from recorderd_boundary import kernel, syscalls
from recorderd_format.errors import RecorderdError

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in struct seccomp_data
_SET_MODE_FILTER = 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 4, 8, 32
_RECEIVE, _SEND, _ID_VALID, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x80082102, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = 1
_OLDEST_KERNEL = (5, 8)  # whose listener tells when the last process has gone

_NOTIFICATION = struct.Struct("QI4xiI8x6Q")
_CLEARED = struct.Struct("80xQ")  # the kernel wants zeros; a count of the calls received follows them
_RESPONSE = struct.Struct("QqiI")
_ID = struct.Struct("Q")

# Its id, the thread, the call's number and architecture, and then its six arguments.
Notification = tuple[int, ...]
FIRST_ARGUMENT = 4


class Refused(RecorderdError):
    """The kernel will not let this process tree be observed."""


def program(architecture: syscalls.Architecture) -> bytes:
    """Classic BPF. A jump is given as the number of instructions to skip if true, and if false."""
    notify, allow = (_RETURN, 0, 0, _NOTIFY), (_RETURN, 0, 0, _ALLOW)
    code = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture.audit), notify]
    code += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, syscalls.X32_BIT), notify]
    for name, number in architecture.numbers.items():
        if name in syscalls.ONLY_WITH_ARGUMENT:
            low = _ARGUMENTS + 8 * syscalls.ONLY_WITH_ARGUMENT[name]
            then = [(_LOAD, 0, 0, low), (_IF_EQUAL, 0, 3, 0), (_LOAD, 0, 0, low + 4), (_IF_EQUAL, 0, 1, 0)]
            then += [allow, notify]
        elif sizes := syscalls.ONLY_WITH_SIZE.get(name):
            then = [(_LOAD, 0, 0, _ARGUMENTS + 8 * syscalls.SIZE_ARGUMENT)]
            then += [*((_IF_EQUAL, len(sizes) - index, 0, size) for index, size in enumerate(sizes)), allow, notify]
        elif name in syscalls.ONLY_WITH_OPTION:
            then = [(_LOAD, 0, 0, _ARGUMENTS), (_IF_EQUAL, 1, 0, syscalls.ONLY_WITH_OPTION[name]), allow, notify]
        else:
            then = [notify]
        code += [(_IF_EQUAL, 0, len(then), number), *then]
    for number in syscalls.ABSENT.values():
        code += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _ERRNO | errno.ENOSYS)]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*code, allow])


def install() -> int:
    """Filter this thread, and all that it starts. Returns the listener, without whose answers their calls wait."""
    system = os.uname()
    if not (architecture := syscalls.native()) or ctypes.sizeof(ctypes.c_long) != 8:
        raise Refused(f"the observer needs a 64-bit Python on x86-64 or arm64, and this is {system.machine}")
    code = program(architecture)
    buffer = ctypes.create_string_buffer(code)
    described = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    # With the last flag, of Linux 5.19, no signal restarts a call that the listener has received.
    flags, privileged = _NEW_LISTENER | _SPEC_ALLOW | _WAIT_KILLABLE_RECV, True
    while True:
        try:
            return kernel.syscall(architecture.seccomp, _SET_MODE_FILTER, flags, described)
        except OSError as error:
            if error.errno == errno.EACCES and privileged:
                kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
                privileged = False
            elif error.errno == errno.EINVAL and flags & _WAIT_KILLABLE_RECV:
                flags &= ~_WAIT_KILLABLE_RECV
            elif error.errno == errno.EBUSY:
                raise Refused(
                    "the kernel allows one observer for a process, and this one has one already: "
                    "it is inside an observed run, or under a container runtime that intercepts system calls"
                ) from None
            else:
                raise Refused(f"the kernel refuses seccomp notifications ({error.strerror}), as gVisor does") from None


def kernel_version() -> tuple[int, ...]:
    return tuple(int(part) for part in os.uname().release.replace("-", ".").split(".")[:2])


def require_kernel() -> None:
    if kernel_version() < _OLDEST_KERNEL:
        release = os.uname().release
        raise Refused("the observer needs Linux {}.{} or later, and this is {}".format(*_OLDEST_KERNEL, release))


class Listener:
    """Receives calls and lets them go on. A process that is forked from this one can see which call it holds."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        # The kernel itself writes here, so no call is lost if this process dies while it receives one.
        self._shared = mmap.mmap(-1, _CLEARED.size)
        self._arguments = (
            descriptor,
            ctypes.c_ulong(_RECEIVE),
            (ctypes.c_char * _CLEARED.size).from_buffer(self._shared),
        )
        self._received = 0
        with suppress(OSError):  # Linux 6.6: caller and listener take turns on one core
            fcntl.ioctl(descriptor, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive(self) -> Notification | None:
        """Waits for a call. None if a signal came first, to its caller or here, or if no process is left."""
        self._received += 1
        _CLEARED.pack_into(self._shared, 0, self._received)
        return None if kernel.ioctl(*self._arguments) else _NOTIFICATION.unpack_from(self._shared)

    def resume(self, call_id: int, error_number: int = 0) -> None:
        """With an error, the call does not run."""
        try:
            fcntl.ioctl(
                self.descriptor, _SEND, _RESPONSE.pack(call_id, 0, -error_number, 0 if error_number else _CONTINUE)
            )
        except OSError as error:  # its caller has died, or the keeper has answered
            if error.errno not in (errno.ENOENT, errno.EINPROGRESS):
                raise

    def still_waits(self, call_id: int) -> bool:
        """If not, what was read of its process may be another's."""
        try:
            fcntl.ioctl(self.descriptor, _ID_VALID, _ID.pack(call_id))
        except FileNotFoundError:
            return False
        return True

    def progress(self) -> tuple[int, int]:
        """How often `receive` was called, and the id of the call that it last gave, or 0 while it waits."""
        return _CLEARED.unpack_from(self._shared)[0], _ID.unpack_from(self._shared)[0]

    def has_call(self, seconds: float = 0) -> bool:
        return bool(self._poll(select.POLLIN, seconds) & select.POLLIN)

    def is_deserted(self, seconds: float = 0) -> bool:
        """Whether the last process under the filter has gone."""
        return bool(self._poll(0, seconds) & select.POLLHUP)

    def _poll(self, wanted: int, seconds: float) -> int:
        poll = select.poll()
        poll.register(self.descriptor, wanted)
        return sum(events for _, events in poll.poll(seconds * 1000))
