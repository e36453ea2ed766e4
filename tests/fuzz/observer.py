"""What the observer and Squid's sensor read of a sandbox: lookups, addresses, and names that /proc repeats."""

import ipaddress
import os
import re
import runpy
import socket
import struct
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import msgspec

from recorderd_boundary import addresses, dns, mounts, name_services, procfs
from recorderd_format.boundary_lines import well_formed
from recorderd_format.observations import Observation
from recorderd_format.scope import is_host
from tests.fuzz.target import as_text, target
from tests.support import ROOT

QUESTION = bytes.fromhex("123401000001000000000000") + b"\1a\7example\0\0\1\0\1"
ANSWER = bytes.fromhex("123481800001000300000000") + QUESTION[12:]
ANSWER += bytes.fromhex("c00c 0005 0001 0000003c 0004 0162c00e  c027 0001 0001 0000003c 0004 c0000201")
ANSWER += bytes.fromhex("c027 001c 0001 0000003c 0010 20010db8000000000000000000000001")
squid_connection = runpy.run_path(ROOT / "examples/squid/sensor.py")["connection"]


def assert_addresses(found):
    assert all(is_host(addresses.connection(address, 1).address) for address in found)


@target(QUESTION, ANSWER, b"\2\0\0\x35\xc0\0\2\1" + bytes(8), b"\x0a\0\1\xbb" + bytes(14) + b"\xff\xff\xc0\0\2\1")
def packets(data):
    """A name spells the message's own labels, and an address its own bytes."""
    if (name := dns.question(data)) is not None:
        labels = [re.sub(b"%(..)", lambda m: bytes.fromhex(m[1].decode()), x) for x in name.encode().split(b".")]
        assert data[12:].lower().startswith(b"".join(b"%c%b" % (len(label), label) for label in labels) + b"\0")
    found = dns.answers(data)
    assert all(dns.packed(address) in data for address in found)
    assert_addresses([*found, *(addresses.internet(data, sending=True) or ())[:1]])


@target(
    "nameserver 192.0.2.53\nnameserver fe80::1%eth0\nsearch a.example. b\noptions ndots:5 edns0\n",
    "127.0.0.1 localhost\n::ffff:192.0.2.1\tA.example b # c\n",
)
def resolver_files(data):
    resolver = dns.resolver(text := data.decode(errors="replace"))
    assert resolver.addresses and all(resolver.search)
    assert_addresses(resolver.addresses)
    assert all(name and ipaddress.ip_address(address) for address, name in dns.hosts(text).items())


def nscd_cache():
    header = struct.pack("ii32xi", 2, 48, 1).ljust(48, b"\0") + bytes(16)
    yield header + struct.pack("B3xiI4xII", 14, 10, 24, 0xFFFFFFFF, 36) + b"a.example\0\0\0\x08\0\0\0\xc0\0\2\1"


@target(
    struct.pack("iii", 2, 14, 10) + b"a.example\0",
    struct.pack("6i", 2, 1, 1, 4, 0, 0) + b"\xc0\0\2\1\2",
    nscd_cache,
    b'{"method":"io.systemd.Resolve.ResolveHostname","parameters":{"name":"a.example"}}\0',
    b'{"parameters":{"addresses":[{"family":2,"address":[192,0,2,1]}]}}\0',
)
def name_service_messages(data):
    """The same bytes as a process's request, as the service's reply, and as nscd's cache."""
    Path("cache").write_bytes(data)
    for service in name_services.SERVICES:
        assert isinstance(service.question(data), bytes | None)
        for ask, what in ((service.addresses, b"a.example"), (service.cached_names, "192.0.2.1")):
            ours, theirs = socket.socketpair()
            with ours, theirs, open("cache", "rb") as cache, suppress(*name_services.FAILURES):
                socket.send_fds(theirs, [data or b"\0"], [cache.fileno()] if isinstance(what, str) else [])
                theirs.shutdown(socket.SHUT_WR)
                found = ask(ours, what)
                assert_addresses(found if isinstance(what, bytes) else [])


@target(b"mnt/a b", b"a) R 1 (b", b"\\040\n\t", b"-", b"a\rb")
def names_in_proc(data):
    """A process chooses its own name and those of its mounts. The kernel escapes only four bytes in the latter."""
    path = b"/" + re.sub(b"[\0/]+", b"/", data).strip(b"/")
    spelt = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % found[0][0], path)
    files = {
        "mountinfo": b"36 35 98:0 %b %b rw shared:1 - ext4 %b rw\n" % (spelt, spelt, spelt),
        "stat": b"7 (%b) S 1%b 42 0\n" % (data[:15], b" 0" * 17),
    }
    with patch.object(procfs, "read", lambda _, name: files[name]), patch.object(os, "listdir", lambda _: ["7"]):
        assert mounts.table(7) == [mounts.Mount(36, b"98:0", path, path, b"ext4")]
        assert (procfs.started(7), procfs.descendants(1)) == (b"42", {7: os.fsdecode(data[:15])})


@target("a.example. 443", "%5B::1%5D 80", "192.0.2.1 -")
def squid_requests(data):
    """Each is recorded as a connection or as malformed. Squid sends ASCII, and no port that TCP has not."""
    words = as_text(data).split()
    if data.isascii() and len(words) > 1 and not (words[1].isdecimal() and float(words[1]) > 65535):
        seen = well_formed(msgspec.json.decode(msgspec.json.encode(squid_connection(*words[:2])), type=Observation))
        assert seen.host or seen.address or seen.unseen
