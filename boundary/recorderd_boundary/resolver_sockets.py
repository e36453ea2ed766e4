"""Looks at the answer that waits in another process's socket, and leaves it there."""

import errno
import fcntl
import os
import select
import socket
import struct
import termios
import time
from contextlib import suppress

from recorderd_boundary import kernel

_WAIT_SECONDS = 1  # for an answer over TCP, while all calls wait
_SIOCGSKNS = 0x894C
_TCP_INFO = struct.Struct("B127xQ")  # its state, and the bytes that it has received
_CLOSE_WAIT = 8
_SO_PEEK_OFF = 42
_UNBOUND = ("0.0.0.0", "::")
_SO_BINDTOIFINDEX, _IP_UNICAST_IF, _IPV6_UNICAST_IF = 62, 50, 76
_IPV4_OPTIONS = ((socket.SOL_SOCKET, _SO_BINDTOIFINDEX), (socket.IPPROTO_IP, _IP_UNICAST_IF))
_INTERFACE_OPTIONS = {
    socket.AF_INET: _IPV4_OPTIONS,
    socket.AF_INET6: (*_IPV4_OPTIONS, (socket.IPPROTO_IPV6, _IPV6_UNICAST_IF)),
}
_LONGEST = 2 + 65535
_PEEK = socket.MSG_PEEK | socket.MSG_DONTWAIT


def borrowed(process: int, descriptor: int) -> socket.socket:
    copy = kernel.copy_descriptor(process, descriptor)
    try:
        return socket.socket(fileno=copy)
    except OSError:
        os.close(copy)
        raise


def is_in_network(theirs: socket.socket, namespace: int) -> bool:
    """In a network namespace of its own, a process could play any server. The kernel shows its user those."""
    try:
        own = fcntl.ioctl(theirs, _SIOCGSKNS)
    except PermissionError:
        return True
    try:
        return os.fstat(own).st_ino == namespace
    finally:
        os.close(own)


def has_no_route(theirs: socket.socket, peer: tuple[str, int]) -> bool:
    """Whether the kernel will refuse to connect it, as on a machine that is offline. The probe sends nothing.

    Only for a socket that is routed as ours is: in our network, and tied to no address or interface.
    """
    if theirs.family not in _INTERFACE_OPTIONS:
        return False
    if not is_in_network(theirs, os.stat("/proc/self/ns/net").st_ino) or theirs.getsockname()[0] not in _UNBOUND:
        return False
    if any(theirs.getsockopt(*option) for option in _INTERFACE_OPTIONS[theirs.family]):
        return False
    with socket.socket(socket.AF_INET6 if ":" in peer[0] else socket.AF_INET, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(peer) == errno.ENETUNREACH


def events(theirs: socket.socket, seconds: float = 0) -> int:
    """Peek only at POLLIN alone: a peek would take away an error that waits there."""
    ready = select.poll()
    ready.register(theirs, select.POLLIN)
    return sum(found for _, found in ready.poll(seconds * 1000))


def is_empty(theirs: socket.socket) -> bool:
    """A poll does not show what is below `SO_RCVLOWAT`, which a read takes. Raises `OSError` if it listens."""
    return not _unread(theirs)


def counts_peeks(theirs: socket.socket) -> bool:
    """Then a peek of ours would change what its owner's next one gets."""
    with suppress(OSError):  # older kernels have no such option for TCP
        return theirs.getsockopt(socket.SOL_SOCKET, _SO_PEEK_OFF) >= 0
    return False


def datagram(theirs: socket.socket) -> tuple[bytes, object]:
    return theirs.recvfrom(_LONGEST, _PEEK)


def in_stream(theirs: socket.socket, start: int) -> bytes | None:
    """The message that begins so many bytes into the stream, if the reader has got exactly that far.

    Anywhere else, what looks like a message may be the text of a record that the agent chose.
    """
    deadline = time.monotonic() + _WAIT_SECONDS
    while _position(theirs) == start and events(theirs, max(0, deadline - time.monotonic())) == select.POLLIN:
        data = theirs.recv(_LONGEST, _PEEK)
        if len(data) >= (end := 2 + int.from_bytes(data[:2], "big")):
            return data[2:end] if _position(theirs) == start else None
        if not data or time.monotonic() > deadline:
            break
        time.sleep(0.001)
    return None


def _unread(theirs: socket.socket) -> int:
    return int.from_bytes(fcntl.ioctl(theirs, termios.FIONREAD, bytes(4)), "little")


def _position(theirs: socket.socket) -> int:
    def received() -> int:
        state, count = _TCP_INFO.unpack(theirs.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size))
        return int(count - (state == _CLOSE_WAIT))  # the peer's FIN counts as one

    while True:
        before, unread = received(), _unread(theirs)
        if received() == before:
            return before - unread
