"""Whose a connection on loopback is."""

import socket
import sys
from pathlib import Path

_MAPPED = bytes(10) + b"\xff\xff"  # before an IPv4 address on an IPv6 socket


def uid_of(peer: tuple[str, int], own: tuple[str, int]) -> int | None:
    """The user who made the socket at `peer`. None if it has been closed, after which the kernel says root."""
    for table, prefix in (("tcp", b""), ("tcp6", _MAPPED)):
        wanted = f": {_spelt(prefix, peer)} {_spelt(prefix, own)} "
        if (path := Path("/proc/net", table)).exists():
            for row in (line.split() for line in path.read_text().splitlines() if wanted in line):
                if row[9] != "0":  # its inode
                    return int(row[7])
    return None


def _spelt(prefix: bytes, address: tuple[str, int]) -> str:
    packed = prefix + socket.inet_aton(address[0])
    words = (int.from_bytes(packed[at : at + 4], sys.byteorder) for at in range(0, len(packed), 4))
    return f"{''.join(f'{word:08X}' for word in words)}:{address[1]:04X}"
