"""Reads DNS messages (RFC 1035) and the resolver's settings. No I/O."""

import ipaddress
import struct
from contextlib import suppress
from typing import NamedTuple

PORT = 53
_HEADER = struct.Struct("!HHHHHH")
_ANSWER = struct.Struct("!HHIH")
_ADDRESS_SIZES = {1: 4, 28: 16}  # A and AAAA
_PLAIN = frozenset(b"abcdefghijklmnopqrstuvwxyz0123456789-_")


class Resolver(NamedTuple):
    addresses: frozenset[str]
    search: tuple[str, ...]
    ndots: int


def address_text(packed_or_text: bytes | str) -> str:
    """One spelling for each address. Raises `ValueError`."""
    address = ipaddress.ip_address(packed_or_text)
    return str(getattr(address, "ipv4_mapped", None) or address)


def packed(address: str) -> bytes:
    return ipaddress.ip_address(address).packed


def name_text(name: bytes) -> str:
    return ".".join(map(_label_text, name.removesuffix(b".").split(b".")))


def _label_text(label: bytes) -> str:
    return "".join(chr(byte) if byte in _PLAIN else f"%{byte:02x}" for byte in label.lower())


def resolver(resolv_conf: str) -> Resolver:
    addresses, search, ndots = set(), [], 1
    for keyword, *words in filter(None, map(str.split, resolv_conf.splitlines())):
        with suppress(ValueError, IndexError):
            if keyword == "nameserver":
                addresses.add(address_text(words[0].partition("%")[0]))
            elif keyword in ("search", "domain"):
                search = [word.lower().strip(".") for word in words]
            elif keyword == "options":
                ndots = next((int(word[6:]) for word in words if word.startswith("ndots:")), ndots)
    return Resolver(frozenset(addresses or {"127.0.0.1"}), tuple(filter(None, search)), ndots)


def hosts(etc_hosts: str) -> dict[str, str]:
    """The first name of each address."""
    names: dict[str, str] = {}
    for line in etc_hosts.splitlines():
        with suppress(ValueError):
            address, name = line.partition("#")[0].split()[:2]
            names.setdefault(address_text(address), name.lower())
    return names


def question(message: bytes) -> str | None:
    """The name that is asked for. None if the message is not one question."""
    with suppress(struct.error, IndexError):
        if _HEADER.unpack_from(message)[2] == 1:
            labels, at = [], _HEADER.size
            while 0 < (size := message[at]) < 64:
                labels.append(_label_text(message[at + 1 : at + 1 + size]))
                at += 1 + size
            return ".".join(labels) if labels and not size else None
    return None


def answers(message: bytes) -> list[str]:
    """The addresses in an answer, through whichever aliases they came."""
    found = []
    with suppress(struct.error, IndexError, ValueError):
        at = _after_name(message, _HEADER.size) + 4
        for _ in range(_HEADER.unpack_from(message)[3]):
            at = _after_name(message, at)
            kind, _, _, size = _ANSWER.unpack_from(message, at)
            at += _ANSWER.size + size
            if _ADDRESS_SIZES.get(kind) == size:
                found.append(address_text(message[at - size : at]))
    return found


def _after_name(message: bytes, at: int) -> int:
    while 0 < message[at] < 64:
        at += 1 + message[at]
    return at + (2 if message[at] else 1)  # a pointer, or the empty label
