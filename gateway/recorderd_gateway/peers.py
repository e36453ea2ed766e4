"""Whose a connection on loopback is."""

import socket
import struct
import sys
from pathlib import Path
from typing import NamedTuple

_MAPPED = bytes(10) + b"\xff\xff"  # before an IPv4 address on an IPv6 socket
# From sock_diag(7)
_NETLINK_SOCK_DIAG, _BY_FAMILY, _REQUEST, _ALL = 4, 20, 1, 0xFFFFFFFF
_QUESTION = struct.Struct("=IHH8x BB2xI 4s16s16s4xII")  # nlmsghdr, inet_diag_req_v2, and its inet_diag_sockid
_ANSWER = struct.Struct("=4xH10x 4x4s44x 12xII")  # the type in nlmsghdr; the ports, uid and inode in inet_diag_msg


class PeerSocket(NamedTuple):
    uid: int  # of the user who made it
    inode: int


def uid_of(peer: tuple[str, int], own: tuple[str, int]) -> int | None:
    return found.uid if (found := socket_at(peer, own)) else None


def socket_at(peer: tuple[str, int], own: tuple[str, int]) -> PeerSocket | None:
    """None if it has been closed, after which the kernel says root."""
    try:
        found = _asked(peer, own)
    except (OSError, struct.error):  # not every kernel answers
        found = _listed(peer, own)
    return found if found and found.inode else None


def _asked(peer: tuple[str, int], own: tuple[str, int]) -> PeerSocket | None:
    ports, hosts = struct.pack("!HH", peer[1], own[1]), (socket.inet_aton(end[0]) for end in (peer, own))
    question = _QUESTION.pack(
        _QUESTION.size, _BY_FAMILY, _REQUEST, socket.AF_INET, socket.IPPROTO_TCP, _ALL, ports, *hosts, _ALL, _ALL
    )
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(question)
        kind, its_ports, uid, inode = _ANSWER.unpack_from(kernel.recv(4096, socket.MSG_DONTWAIT))
    if kind != _BY_FAMILY:
        raise OSError("no such socket, or no such question")
    return PeerSocket(uid, inode) if its_ports == ports else None  # or it names one that listens at that port


def _listed(peer: tuple[str, int], own: tuple[str, int]) -> PeerSocket | None:
    """The kernel takes several milliseconds for each of these tables, however empty."""
    for table, prefix in (("tcp", b""), ("tcp6", _MAPPED)):
        wanted = f": {_spelt(prefix, peer)} {_spelt(prefix, own)} "
        if (path := Path("/proc/net", table)).exists():
            for row in (line.split() for line in path.read_text().splitlines() if wanted in line):
                if row[9] != "0":
                    return PeerSocket(int(row[7]), int(row[9]))
    return None


def _spelt(prefix: bytes, address: tuple[str, int]) -> str:
    packed = prefix + socket.inet_aton(address[0])
    words = (int.from_bytes(packed[at : at + 4], sys.byteorder) for at in range(0, len(packed), 4))
    return f"{''.join(f'{word:08X}' for word in words)}:{address[1]:04X}"
