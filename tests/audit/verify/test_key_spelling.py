"""A key or signature has one spelling, or one witness could be counted twice."""

from hypothesis import given
from hypothesis import strategies as st

from recorderd_format.errors import BadData
from recorderd_format.signing import decode, encode


@given(st.binary(min_size=1, max_size=8), st.integers(-1, 10), st.text("AQgwBE9-_+/= \n\0é\ud800", max_size=2))
def test_whatever_decodes_is_what_encoding_gives(raw, place, other):
    text = encode(raw)
    assert decode(text, len(raw)) == raw
    place %= len(text)
    for changed in (text[:place] + other + text[place + 1 :], text[:-1] + other, text + other):
        try:
            decoded = decode(changed, len(raw))
        except BadData:
            continue
        assert (encode(decoded), len(decoded)) == (changed, len(raw))
