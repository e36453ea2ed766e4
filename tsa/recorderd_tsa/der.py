"""Cut and join DER with asn1crypto's bare parser, for the parts that differ from token to token.

Its typed classes would take many times as long as the signature.
"""

from asn1crypto import parser

INTEGER, OCTETS, SEQUENCE, SET, TAGGED_0 = 0x02, 0x04, 0x30, 0x31, 0xA0


def element(tag: int, *inside: bytes) -> bytes:
    return bytes(parser.emit(tag >> 6, tag >> 5 & 1, tag & 0x1F, b"".join(inside)))


def contents(der: bytes, tag: int) -> bytes:
    """Raises `ValueError` unless `der` is exactly one element with this tag."""
    inside: bytes = parser.parse(der, strict=True)[4]
    if der[0] != tag:
        raise ValueError(f"tag {der[0]:#04x} where {tag:#04x} belongs")
    return inside


def parts(der: bytes, tag: int = SEQUENCE) -> list[bytes]:
    found, rest = [], contents(der, tag)
    while rest:
        size = parser.peek(rest)
        found.append(rest[:size])
        rest = rest[size:]
    return found


def integer(der: bytes) -> int:
    return int.from_bytes(contents(der, INTEGER), signed=True)
