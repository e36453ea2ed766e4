"""Follows the lookups of names, to the resolver and to name services. Only their answers give an address its name."""

import os
import select
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from recorderd_boundary import addresses, dns, kernel, name_services, resolver_sockets
from recorderd_boundary.addresses import Peer
from recorderd_boundary.calls import WouldBlock
from recorderd_boundary.name_services import NameService
from recorderd_boundary.names import Names
from recorderd_boundary.view import AT_FDCWD, PathView, Unresolved
from recorderd_format.observations import Observation

_SETTINGS_BYTES = 16 * 1024 * 1024
_MOST_SOCKETS = 1024
_MOST_QUESTIONS = 64
_SECONDS_TO_ANSWER = 6  # resolvers give up after 5
_SECONDS_TO_ASK_AGAIN = 1  # while all calls wait

Socket = tuple[int, int]  # a process and its descriptor


@dataclass(slots=True)
class _Channel:
    inode: int  # the descriptor may be another socket's later, whose data is not ours to read
    server: Peer | NameService
    answered_bytes: int = 0  # of a stream


class Lookups:
    def __init__(self, view: PathView, first: int) -> None:
        self._view = view
        resolv_conf, etc_hosts = (view.read(path, _SETTINGS_BYTES) for path in (b"/etc/resolv.conf", b"/etc/hosts"))
        self._names = Names(resolv_conf.decode(errors="replace"), etc_hosts.decode(errors="replace"))
        self._network = os.stat(f"/proc/{first}/ns/net").st_ino
        self._in_our_network = self._network == os.stat("/proc/self/ns/net").st_ino
        self._services: dict[bytes, NameService] = {}  # by the real path of its socket
        self._there_before: dict[NameService, os.stat_result] = {}
        for service in name_services.SERVICES:
            with suppress(OSError, Unresolved):
                found = view.resolve(first, AT_FDCWD, service.path, True)
                self._services[found[0] if found else service.path] = service
                if found and (status := view.status(found[0])):
                    self._there_before[service] = status
        self._used: set[NameService] = set()
        self._questions = deque[tuple[int, NameService, bytes]](maxlen=_MOST_QUESTIONS)  # that were not asked again yet
        self._channels: dict[Socket, _Channel] = {}
        self._silent: dict[Socket, tuple[float, Observation]] = {}  # to the resolver, with no name seen yet

    def follows(self, key: Socket) -> bool:
        return key in self._channels

    def unexplained(self, *, at_end: bool = False) -> list[Observation]:
        """A connection to the resolver on which no name was seen is reported as any other is."""
        before = time.monotonic() + (1 if at_end else -_SECONDS_TO_ANSWER)
        overdue = [self._silent.pop(key, None) for key, (since, _) in list(self._silent.items()) if since < before]
        return [entry[1] for entry in overdue if entry]  # the thread that reads calls may have taken one

    def reconnects(self, key: Socket) -> list[Observation]:
        self._channels.pop(key, None)
        return [entry[1]] if (entry := self._silent.pop(key, None)) else []

    def connects_to_resolver(self, key: Socket, peer: Peer) -> bool:
        if not self._names.is_resolver(*peer) or len(self._silent) >= _MOST_SOCKETS:
            return False
        self._follow(key, peer)
        with suppress(OSError, ValueError), resolver_sockets.borrowed(*key) as theirs:
            if self._in_our_network and resolver_sockets.has_no_route(theirs, peer):
                return True  # no question can leave unseen
        self._silent[key] = time.monotonic(), addresses.connection(*peer)
        return True

    def connects_to_socket(self, key: Socket, path: bytes) -> None:
        if service := self._services.get(path):
            self._follow(key, service)
            self._used.add(service)

    def binds(self, peer: Peer, to_all: bool) -> None:
        if peer[1] == dns.PORT:
            self._names.distrust(None if to_all else peer[0])

    def sends(self, key: Socket, peer: Peer | None, data: Callable[[], bytes]) -> Sequence[Observation] | None:
        """To this peer, or else to the socket's own. None if it is no lookup."""
        server = peer or ((channel := self._channel(key)) and channel.server)
        if isinstance(server, NameService):
            if not (name := server.question(data())) or self._names.is_local(question := dns.name_text(name)):
                return ()
            self._questions.append((key[0], server, name))
            return [Observation("connect", host=self._names.asked(question))]
        if not (server and self._names.is_resolver(*server)):
            return None
        message = data()
        in_stream = int.from_bytes(message[:2], "big") == len(message) - 2
        if not (question := (in_stream and dns.question(message[2:])) or dns.question(message) or ""):
            return [addresses.connection(*server)]
        if peer and not self._channel(key):
            self._follow(key, peer)
        self._silent.pop(key, None)
        return [Observation("connect", host=self._names.asked(question))]

    def receives(self, key: Socket, *, reader: int = 0, flags: int = 0) -> Sequence[Observation]:
        """An answer also shows the question, which a `write` hid. `reader` is the thread of a `read`."""
        if not (channel := self._channel(key)) or isinstance(channel.server, NameService):
            return ()
        with suppress(OSError, ValueError), resolver_sockets.borrowed(*key) as theirs:
            if reader and _inode((reader, key[1])) != channel.inode:  # a thread can have descriptors of its own
                return ()
            waits = os.get_blocking(theirs.fileno()) and not flags & socket.MSG_DONTWAIT
            if not waits and not resolver_sockets.events(theirs):
                if reader and resolver_sockets.is_empty(theirs):
                    raise WouldBlock
                if not resolver_sockets.events(theirs):  # or the answer came between those two looks
                    return ()  # the observer waits for no answer that the call would not wait for
            if (answer := self._answer(theirs, channel)) and (name := self._names.answered(key[0], answer)):
                return [Observation("connect", host=name)] if self._silent.pop(key, None) or reader else ()
        return ()

    def name_of(self, thread: int, process: int, address: str) -> str | None:
        deadline = time.monotonic() + _SECONDS_TO_ASK_AGAIN
        for own in (True, False):
            for question in [each for each in reversed(self._questions) if (each[0] == process) is own]:
                if time.monotonic() < deadline:
                    self._questions.remove(question)
                    if address in self._ask(thread, *question, deadline):
                        break
            if name := self._names.of(process, address):
                return name
        for service in self._used:
            with suppress(*name_services.FAILURES), self._server(thread, service, deadline) as server:
                for cached in service.cached_names(server, address):
                    if address in self._ask(thread, process, service, cached, deadline):
                        return self._names.of(process, address)
        return None

    def _answer(self, theirs: socket.socket, channel: _Channel) -> bytes | None:
        if not resolver_sockets.is_in_network(theirs, self._network) or resolver_sockets.counts_peeks(theirs):
            return None
        if theirs.proto == socket.IPPROTO_TCP and self._names.is_resolver(*addresses.peer(theirs.getpeername())):
            if (answer := resolver_sockets.in_stream(theirs, channel.answered_bytes)) is not None:
                channel.answered_bytes += 2 + len(answer)
            return answer
        if theirs.proto == socket.IPPROTO_UDP and resolver_sockets.events(theirs) == select.POLLIN:
            answer, sender = resolver_sockets.datagram(theirs)
            return answer if self._names.is_resolver(*addresses.peer(sender)) else None
        return None

    def _ask(self, thread: int, process: int, service: NameService, name: bytes, deadline: float) -> list[str]:
        with suppress(*name_services.FAILURES), self._server(thread, service, deadline) as server:
            self._names.given(process, dns.name_text(name), found := service.addresses(server, name))
            return found
        return []

    def _server(self, thread: int, service: NameService, deadline: float) -> socket.socket:
        """Not one that the agent could have started: its socket was there before, or is another user's."""
        if (file := kernel.open_in_root(self._view.root, service.path, kernel.ANY_WAY)) < 0:
            raise FileNotFoundError
        try:
            status, before = os.fstat(file), self._there_before.get(service)
            is_old = before and os.path.samestat(before, status) and before.st_ctime_ns == status.st_ctime_ns
            if not is_old and os.stat(f"/proc/{thread}").st_uid in (0, status.st_uid):
                raise PermissionError
            return name_services.connected(file, deadline)
        finally:
            os.close(file)

    def _follow(self, key: Socket, server: Peer | NameService) -> None:
        self._channels[key] = _Channel(_inode(key), server)
        if len(self._channels) > _MOST_SOCKETS:
            del self._channels[next(iter(self._channels))]

    def _channel(self, key: Socket) -> _Channel | None:
        if (channel := self._channels.get(key)) and channel.inode != _inode(key):
            del self._channels[key]
            return None
        return channel


def _inode(key: Socket) -> int:
    try:
        return os.stat("/proc/{}/fd/{}".format(*key)).st_ino
    except FileNotFoundError:
        return 0
