"""nscd and systemd-resolved, which look names up for a process. Their answers cannot be seen, so the observer asks
them the same question, which they answer from their caches.
"""

import json
import mmap
import os
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import suppress

from recorderd_boundary import dns

_REPLY_BYTES = 65536
_MOST_ENTRIES = 100_000
# glibc's nscd/nscd-client.h
_NSCD_VERSION = 2
_BY_NAME, _BY_NAME_V6, _GET_HOSTS_CACHE, _GET_ADDRESS_INFO = 4, 5, 13, 14
_LOOKUPS = (_BY_NAME, _BY_NAME_V6, _GET_ADDRESS_INFO)
_REQUEST = struct.Struct("iii")  # version, type, size of the key
_ADDRESS_INFO = struct.Struct("4xiii8x")  # found, count and size of the addresses
_CACHE = struct.Struct("ii32xi")  # version, size of this header, buckets
_ENTRY = struct.Struct("B3xiI4xII")  # type, size and place of the key, next entry, answer
_NUMBER = struct.Struct("I")
_NO_ENTRY = 0xFFFFFFFF
_RESOLVE_HOSTNAME = "io.systemd.Resolve.ResolveHostname"


class NameService:
    path: bytes  # of its socket

    def question(self, request: bytes) -> bytes | None:
        raise NotImplementedError

    def addresses(self, server: socket.socket, name: bytes) -> list[str]:
        raise NotImplementedError

    def cached_names(self, server: socket.socket, address: str) -> list[bytes]:
        """Those that a process may have found the address under without asking; the latest first."""
        return []


class Nscd(NameService):
    path = b"/var/run/nscd/socket"

    def question(self, request: bytes) -> bytes | None:
        is_lookup = len(request) > _REQUEST.size and _REQUEST.unpack_from(request)[1] in _LOOKUPS
        return request[_REQUEST.size :].partition(b"\0")[0] if is_lookup else None

    def addresses(self, server: socket.socket, name: bytes) -> list[str]:
        server.sendall(_request(_GET_ADDRESS_INFO, name))
        with server.makefile("rb") as reader:
            found, count, size = _ADDRESS_INFO.unpack(reader.read(_ADDRESS_INFO.size))
            reply = reader.read(min(size + count, _REPLY_BYTES)) if found == 1 and size > 0 < count else b""
        addresses, at = [], 0
        for family in reply[size:]:
            addresses.append(dns.address_text(reply[at : (at := at + (4 if family == socket.AF_INET else 16))]))
        return addresses

    def cached_names(self, server: socket.socket, address: str) -> list[bytes]:
        server.sendall(_request(_GET_HOSTS_CACHE, b"hosts"))
        for descriptor in socket.recv_fds(server, _REPLY_BYTES, 1)[1]:
            with open(descriptor, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as cache:
                found = sorted(_entries_with(cache, dns.packed(address)), reverse=True)
            return [*dict.fromkeys(name for _, name in found)]
        return []


def _request(kind: int, key: bytes) -> bytes:
    return _REQUEST.pack(_NSCD_VERSION, kind, len(key) + 1) + key + b"\0"


def _entries_with(cache: mmap.mmap, address: bytes) -> Iterator[tuple[int, bytes]]:
    """The place and name of each answer that holds these bytes. nscd may be writing, so each is only a hint."""
    version, header_size, buckets = _CACHE.unpack_from(cache)
    data = header_size + -(-buckets * _NUMBER.size // 16) * 16
    table = cache[header_size : header_size + buckets * _NUMBER.size] if version == _NSCD_VERSION else b""
    waiting = [at for (at,) in _NUMBER.iter_unpack(table) if at != _NO_ENTRY]
    for _ in range(_MOST_ENTRIES):
        if not waiting:
            return
        kind, size, key, following, answer = _ENTRY.unpack_from(cache, data + waiting.pop())
        waiting += [following] * (following != _NO_ENTRY)
        end = data + answer + _NUMBER.unpack_from(cache, data + answer)[0]
        if kind in _LOOKUPS and cache.find(address, data + answer, end) >= 0:
            yield answer, cache[data + key : data + key + size].partition(b"\0")[0]


class Resolved(NameService):
    """It speaks Varlink: each message is JSON, and ends with a zero byte."""

    path = b"/run/systemd/resolve/io.systemd.Resolve"

    def question(self, request: bytes) -> bytes | None:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if (call := json.loads(request.partition(b"\0")[0]))["method"] == _RESOLVE_HOSTNAME:
                return bytes(call["parameters"]["name"].encode())
        return None

    def addresses(self, server: socket.socket, name: bytes) -> list[str]:
        server.sendall(
            json.dumps({"method": _RESOLVE_HOSTNAME, "parameters": {"name": name.decode()}}).encode() + b"\0"
        )
        reply = b""
        while not reply.endswith(b"\0") and len(reply) < _REPLY_BYTES and (more := server.recv(_REPLY_BYTES)):
            reply += more
        return [dns.address_text(bytes(each["address"])) for each in json.loads(reply[:-1])["parameters"]["addresses"]]


SERVICES = (Nscd(), Resolved())
FAILURES = (OSError, ValueError, LookupError, TypeError, struct.error)  # of a service that is away, slow or another


def connected(socket_file: int, deadline: float) -> socket.socket:
    """To the socket that this O_PATH descriptor is of."""
    server = socket.socket(socket.AF_UNIX)
    try:
        server.settimeout(max(0.001, deadline - time.monotonic()))
        server.connect(f"/proc/{os.getpid()}/fd/{socket_file}")
    except OSError:
        server.close()
        raise
    return server
