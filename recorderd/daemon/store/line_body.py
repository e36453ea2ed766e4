"""A line's canonical body, by the quickest way that gives the same bytes as `canonical`."""

import re

import msgspec

from recorderd_format.canonical import canonical
from recorderd_format.lines import Line

_encode = msgspec.json.Encoder(order="deterministic").encode
# A fraction, an exponent, or more digits than a double is sure to hold. A match within a string only costs time.
# With all digits and separators made alike, the pattern has a fixed start, which is found five times as fast.
_ALIKE = bytes.maketrans(b"123456789,[e", b"000000000::.")
_odd_number = re.compile(rb":0(?:0*+\.[0.+]*+|0{15,}+)[:\]}]").search


def canonical_body(body: Line) -> bytes:
    """msgspec differs from JavaScript in such numbers, in lone surrogates, and in the order of keys past U+FFFF."""
    try:
        text = _encode(body)
    except UnicodeEncodeError:
        return canonical(body)
    return text if text.isascii() and not _odd_number(text.translate(_ALIKE, b"-")) else canonical(body)
