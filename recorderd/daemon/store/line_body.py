"""A line's canonical body, by the quickest way that gives the same bytes as `canonical`."""

import re

import msgspec

from recorderd_format.canonical import canonical
from recorderd_format.lines import Line

_encode = msgspec.json.Encoder(order="deterministic").encode
# A fraction, an exponent, or more digits than a double is sure to hold. A match within a string only costs time.
_odd_number = re.compile(rb"[:,\[]-?(?:\d++[.e][\de+-]*+|\d{16,}+)[,\]}]").search


def canonical_body(body: Line) -> bytes:
    """msgspec differs from JavaScript in such numbers, in lone surrogates, and in the order of keys past U+FFFF."""
    try:
        text = _encode(body)
    except UnicodeEncodeError:
        return canonical(body)
    return text if text.isascii() and not _odd_number(text) else canonical(body)
