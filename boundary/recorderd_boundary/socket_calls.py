"""Reads the calls that connect or send to an address, and the questions and answers of the system's resolver.

The resolver's traffic is only looked at: a question in its sender's memory, and an answer while it waits in the socket.
"""

import os
import select
import socket
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from recorderd_boundary import dns, kernel, procfs
from recorderd_boundary.calls import Reader, Sighting, signed
from recorderd_boundary.file_calls import existing, new
from recorderd_boundary.names import Names, proxies
from recorderd_boundary.view import AT_FDCWD, View
from recorderd_format.observations import Observation

_LONGEST_ADDRESS = 128
_LONGEST_QUESTION = 512
_MOST_MESSAGES = 1024  # of one `sendmmsg`, and parts of one message
_MESSAGE = struct.Struct("QI4xQQ")  # struct msghdr, as far as its address and its parts
_MMSGHDR_SIZE = 64
_SETTINGS_BYTES = 16 * 1024 * 1024
_MOST_SOCKETS = 1024
_SECONDS_TO_ASK = 2
_LOCAL_FAMILIES = (socket.AF_UNSPEC, socket.AF_NETLINK, socket.AF_ALG)  # these lead no further than the kernel
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # where the kernel sends what is addressed so

_Socket = tuple[int, int]  # a process and its descriptor


class SocketCalls:
    def __init__(self, view: View, memory: kernel.Memory, connects_locally: Callable[[int], None]) -> None:
        self._view, self._memory, self._connects_locally = view, memory, connects_locally
        resolv_conf, etc_hosts = (view.read(path, _SETTINGS_BYTES) for path in (b"/etc/resolv.conf", b"/etc/hosts"))
        self._names = Names(resolv_conf.decode(errors="replace"), etc_hosts.decode(errors="replace"))
        self._to_resolver: dict[_Socket, str] = {}  # its address
        self._silent: dict[_Socket, tuple[float, Observation]] = {}  # of those, the ones with no question seen yet

    def readers(self) -> dict[str, Reader]:
        return {
            "connect": self._connect,
            "bind": self._bind,
            "sendto": self._sendto,
            "sendmsg": lambda thread, process, given: self._send(thread, process, given, 1),
            "sendmmsg": lambda thread, process, given: self._send(thread, process, given, given[2] & 0xFFFFFFFF),
            **dict.fromkeys(("recvfrom", "recvmsg"), self._receive),
        }

    def unexplained(self, *, at_end: bool = False) -> list[Observation]:
        """A connection to the resolver on which no question was seen is reported as any other is."""
        before = time.monotonic() + (1 if at_end else -_SECONDS_TO_ASK)
        overdue = [self._silent.pop(key, None) for key, (since, _) in list(self._silent.items()) if since < before]
        return [entry[1] for entry in overdue if entry]  # the thread that reads calls may have taken one

    def _address(self, thread: int, address: int, size: int) -> bytes:
        size = signed(size)
        return self._memory.read(thread, address, min(size, _LONGEST_ADDRESS)) if address and size >= 2 else b""

    def _connect(self, thread: int, process: int, given: Sequence[int]) -> Sequence[Sighting]:
        key, address = (process, signed(given[0])), self._address(thread, given[1], given[2])
        self._to_resolver.pop(key, None)
        earlier = [entry[1]] if (entry := self._silent.pop(key, None)) else []
        if (peer := _internet(address)) and self._names.is_resolver(*peer) and len(self._silent) < _MOST_SOCKETS:
            self._note_resolver(key, peer[0])
            self._silent[key] = time.monotonic(), _connection(*peer)
            return earlier
        return [*earlier, *self._destination(thread, process, address)]

    def _bind(self, thread: int, _: int, given: Sequence[int]) -> Sequence[Sighting]:
        address = self._address(thread, given[1], given[2])
        if _family(address) == socket.AF_UNIX and (path := address[2:].partition(b"\0")[0]):
            return new(self._view.resolve(thread, AT_FDCWD, path, False, True))
        return ()

    def _sendto(self, thread: int, process: int, given: Sequence[int]) -> Sequence[Sighting]:
        if (key := (process, signed(given[0]))) not in self._to_resolver and not given[4]:
            return ()
        return self._datagram(thread, key, self._address(thread, given[4], given[5]), [(given[1], given[2])])

    def _send(self, thread: int, process: int, given: Sequence[int], count: int) -> Sequence[Sighting]:
        key, seen = (process, signed(given[0])), list[Sighting]()
        for index in range(min(count, _MOST_MESSAGES) if given[1] else 0):
            header = self._memory.read(thread, given[1] + index * _MMSGHDR_SIZE, _MESSAGE.size)
            name, size, vector, length = _MESSAGE.unpack(header)
            if name or key in self._to_resolver:
                parts = self._memory.read(thread, vector, 16 * min(length, 16)) if vector and length else b""
                seen += self._datagram(
                    thread, key, self._address(thread, name, size), [*struct.iter_unpack("QQ", parts)]
                )
        return seen

    def _datagram(self, thread: int, key: _Socket, address: bytes, parts: list[tuple[int, int]]) -> Sequence[Sighting]:
        peer = _internet(address, sending=True) if address else self._resolver_of(key)
        if not (peer and self._names.is_resolver(*peer)):
            return self._destination(thread, key[0], address, sending=True)
        message = b"".join(self._memory.read(thread, at, min(size, _LONGEST_QUESTION)) for at, size in parts if size)
        if not (question := dns.question(message)):
            return [_connection(*peer)]
        self._note_resolver(key, peer[0])
        self._silent.pop(key, None)
        return [Observation("connect", host=self._names.asked(question))]

    def _destination(self, thread: int, process: int, address: bytes, *, sending: bool = False) -> Sequence[Sighting]:
        if peer := _internet(address, sending=sending):
            host = self._names.of(process, peer[0])
            named = proxies(procfs.environment(thread))
            return [_connection(*peer, host, proxy=(peer[0], peer[1]) in named or (host, peer[1]) in named)]
        if (family := _family(address)) == socket.AF_UNIX:
            if address[2:3] == b"\0":
                return [("connect", b"/@" + address[3:].rstrip(b"\0").replace(b"\0", b"@"), False)]
            path = address[2:].partition(b"\0")[0]
            reached = existing("connect", self._view.resolve(thread, AT_FDCWD, path, True)) if path else ()
            if reached and not sending:
                self._connects_locally(process)
            return reached
        return () if family in _LOCAL_FAMILIES else [Observation("connect", unseen="abi")]

    def _note_resolver(self, key: _Socket, address: str) -> None:
        self._to_resolver[key] = address
        if len(self._to_resolver) > _MOST_SOCKETS:
            del self._to_resolver[next(iter(self._to_resolver))]

    def _resolver_of(self, key: _Socket) -> tuple[str, int] | None:
        """Its peer. The descriptor may be another socket's by now, whose data is not ours to read."""
        try:
            with _borrowed(key) as borrowed:
                return _peer(borrowed.getpeername())
        except PermissionError:  # as under Docker's own filter
            return (self._to_resolver[key], dns.PORT) if key in self._to_resolver else None
        except (OSError, ValueError):
            return None

    def _receive(self, _: int, process: int, given: Sequence[int]) -> Sequence[Sighting]:
        if (key := (process, signed(given[0]))) in self._to_resolver:
            with suppress(OSError, ValueError), _borrowed(key) as borrowed:
                if borrowed.type == socket.SOCK_DGRAM and borrowed.family in (socket.AF_INET, socket.AF_INET6):
                    _peek_at_answer(borrowed, self._names, process)
        return ()


def _peek_at_answer(borrowed: socket.socket, names: Names, process: int) -> None:
    ready = select.poll()
    ready.register(borrowed, select.POLLIN)
    if ready.poll(0) == [(borrowed.fileno(), select.POLLIN)]:  # a peek would take away an error that waits there
        message, sender = borrowed.recvfrom(65535, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        if names.is_resolver(*_peer(sender)):
            names.answered(process, message)


def _borrowed(key: _Socket) -> socket.socket:
    descriptor = kernel.copy_descriptor(*key)
    try:
        return socket.socket(fileno=descriptor)
    except OSError:
        os.close(descriptor)
        raise


def _peer(address: object) -> tuple[str, int]:
    if not isinstance(address, tuple):
        raise ValueError("not an address of the internet")
    return dns.address_text(str(address[0]).partition("%")[0]), address[1]


def _family(address: bytes) -> int:
    return int.from_bytes(address[:2], "little")


def _internet(address: bytes, *, sending: bool = False) -> tuple[str, int] | None:
    """IPv4 sends a datagram whose address has no family as it does any other."""
    family = _family(address)
    if len(address) >= 16 and (family == socket.AF_INET or (sending and family == socket.AF_UNSPEC)):
        text = dns.address_text(address[4:8])
    elif len(address) >= 24 and family == socket.AF_INET6:
        text = dns.address_text(address[8:24])
    else:
        return None
    return _ANY_ADDRESS.get(text, text), int.from_bytes(address[2:4], "big")


def _connection(address: str, port: int, host: str | None = None, *, proxy: bool = False) -> Observation:
    spelt = f"[{address}]" if ":" in address else address
    return Observation("connect", host=host, address=spelt, port=port, unseen="proxy" if proxy else None)
