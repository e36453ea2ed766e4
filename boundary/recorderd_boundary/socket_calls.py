"""Reads the calls that connect or send to an address, and those that may carry a lookup."""

import socket
import struct
from collections.abc import Callable, Sequence

from recorderd_boundary import addresses, kernel, procfs
from recorderd_boundary.abstract_sockets import AbstractSockets
from recorderd_boundary.calls import Reader, Sighting, signed
from recorderd_boundary.file_calls import existing, new
from recorderd_boundary.lookups import Lookups, Socket
from recorderd_boundary.names import proxies
from recorderd_boundary.view import AT_FDCWD, PathView
from recorderd_format.observations import Observation

_LONGEST_ADDRESS = 128
_LONGEST_QUESTION = 512
_MOST_MESSAGES = 1024  # of one `sendmmsg`, and parts of one message
_MESSAGE = struct.Struct("QI4xQQ")  # struct msghdr, as far as its address and its parts
_MMSGHDR_SIZE = 64
_LOCAL_FAMILIES = (socket.AF_UNSPEC, socket.AF_NETLINK, socket.AF_ALG)  # these lead no further than the kernel


class SocketCalls:
    def __init__(
        self, view: PathView, memory: kernel.Memory, first: int, connects_locally: Callable[[int], None]
    ) -> None:
        self._view, self._memory, self._connects_locally = view, memory, connects_locally
        self.lookups = Lookups(view, first)
        self._abstract = AbstractSockets(first)

    def readers(self) -> dict[str, Reader]:
        receives = self.lookups.receives
        return {
            "connect": self._connect,
            "bind": self._bind,
            "sendto": self._sendto,
            "sendmsg": lambda thread, process, given: self._send(thread, process, given, 1),
            "sendmmsg": lambda thread, process, given: self._send(thread, process, given, given[2] & 0xFFFFFFFF),
            "recvfrom": lambda _, process, given: receives((process, signed(given[0])), flags=given[3]),
            "recvmsg": lambda _, process, given: receives((process, signed(given[0])), flags=given[2]),
            "read": lambda thread, process, given: receives((process, signed(given[0])), reader=thread),
        }

    def _address(self, thread: int, address: int, size: int) -> bytes:
        size = signed(size)
        return self._memory.read(thread, address, min(size, _LONGEST_ADDRESS)) if address and size >= 2 else b""

    def _connect(self, thread: int, process: int, given: Sequence[int]) -> Sequence[Sighting]:
        key, address = (process, signed(given[0])), self._address(thread, given[1], given[2])
        earlier = self.lookups.reconnects(key)
        if (peer := addresses.internet(address)) and self.lookups.connects_to_resolver(key, peer):
            return earlier
        return [*earlier, *self._destination(thread, key, address)]

    def _bind(self, thread: int, _: int, given: Sequence[int]) -> Sequence[Sighting]:
        address = self._address(thread, given[1], given[2])
        if peer := addresses.internet(address, sending=True):
            is_v6 = addresses.family(address) == socket.AF_INET6
            self.lookups.binds(peer, to_all=not any(address[8:18] + address[20:24] if is_v6 else address[4:8]))
        elif addresses.family(address) == socket.AF_UNIX:
            if path := address[2:].partition(b"\0")[0]:
                return new(self._view.resolve(thread, AT_FDCWD, path, False, True))
            self._abstract.binds(thread, signed(given[0]))
        return ()

    def _sendto(self, thread: int, process: int, given: Sequence[int]) -> Sequence[Sighting]:
        if not given[4] and not self.lookups.follows((process, signed(given[0]))):
            return ()
        address = self._address(thread, given[4], given[5])
        return self._datagram(thread, (process, signed(given[0])), address, [(given[1], given[2])])

    def _send(self, thread: int, process: int, given: Sequence[int], count: int) -> Sequence[Sighting]:
        key, seen = (process, signed(given[0])), list[Sighting]()
        for index in range(min(count, _MOST_MESSAGES) if given[1] else 0):
            header = self._memory.read(thread, given[1] + index * _MMSGHDR_SIZE, _MESSAGE.size)
            name, size, vector, length = _MESSAGE.unpack(header)
            if name or self.lookups.follows(key):
                parts = self._memory.read(thread, vector, 16 * min(length, 16)) if vector and length else b""
                seen += self._datagram(
                    thread, key, self._address(thread, name, size), [*struct.iter_unpack("QQ", parts)]
                )
        return seen

    def _datagram(self, thread: int, key: Socket, address: bytes, parts: list[tuple[int, int]]) -> Sequence[Sighting]:
        def data() -> bytes:
            return b"".join(self._memory.read(thread, at, min(size, _LONGEST_QUESTION)) for at, size in parts if size)

        peer = addresses.internet(address, sending=True)
        if (peer or not address) and (looked_up := self.lookups.sends(key, peer, data)) is not None:
            return looked_up
        return self._destination(thread, key, address, sending=True)

    def _destination(self, thread: int, key: Socket, address: bytes, *, sending: bool = False) -> Sequence[Sighting]:
        if peer := addresses.internet(address, sending=sending):
            host = self.lookups.name_of(thread, key[0], peer[0])
            named = proxies(procfs.environment(thread))
            return [addresses.connection(*peer, host, proxy=peer in named or (host, peer[1]) in named)]
        if (family := addresses.family(address)) != socket.AF_UNIX:
            return () if family in _LOCAL_FAMILIES else [Observation("connect", unseen="abi")]
        if address[2:3] == b"\0":
            if not self._abstract.leads_outside(thread, address[2:].replace(b"\0", b"@")):
                return ()
            return [("connect", b"/@" + address[3:].rstrip(b"\0").replace(b"\0", b"@"), False)]
        path = address[2:].partition(b"\0")[0]
        reached = existing("connect", self._view.resolve(thread, AT_FDCWD, path, True)) if path else ()
        if reached and not sending:
            self._connects_locally(key[0])
            self.lookups.connects_to_socket(key, reached[0][1])
        return reached
