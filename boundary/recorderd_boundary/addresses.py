"""Socket addresses, as a call gives them and as an observation has them. No I/O."""

import socket

from recorderd_boundary import dns
from recorderd_format.observations import Observation

Peer = tuple[str, int]  # an address of the internet, and a port

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # where the kernel sends what is addressed so


def family(address: bytes) -> int:
    return int.from_bytes(address[:2], "little")


def internet(address: bytes, *, sending: bool = False) -> Peer | None:
    """IPv4 sends a datagram whose address has no family as it does any other."""
    kind = family(address)
    if len(address) >= 16 and (kind == socket.AF_INET or (sending and kind == socket.AF_UNSPEC)):
        text = dns.address_text(address[4:8])
    elif len(address) >= 24 and kind == socket.AF_INET6:
        text = dns.address_text(address[8:24])
    else:
        return None
    return _ANY_ADDRESS.get(text, text), int.from_bytes(address[2:4], "big")


def peer(address: object) -> Peer:
    """Of one that Python's `socket` gave. Raises `ValueError`."""
    if not isinstance(address, tuple):
        raise ValueError("not an address of the internet")
    return dns.address_text(str(address[0]).partition("%")[0]), address[1]


def connection(address: str, port: int, host: str | None = None, *, proxy: bool = False) -> Observation:
    spelt = f"[{address}]" if ":" in address else address
    return Observation("connect", host=host, address=spelt, port=port, unseen="proxy" if proxy else None)
