"""The daemon's quick way to a line's body gives the canonical form."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recorderd.daemon.store.line_body import canonical_body
from recorderd_format.canonical import canonical

NUMBERS = [1.0, -0.0, 0.5, 1e-7, 1.5e-7, 1e16, 1e21, -1e300, float("nan"), float("inf"), 2**53, 2**53 + 1, -(10**30)]
TEXTS = ["".join(map(chr, range(128))), "\ud800", "\ud83d\ude00", "é\u2028", {"\U0001f600": 1, "\uffff": 2}]
text = st.text(st.characters(max_codepoint=127)) | st.text()
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | text,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(text, inner, max_size=4),
    max_leaves=8,
)


@pytest.mark.parametrize("value", [*NUMBERS, *TEXTS], ids=ascii)
def test_a_value_that_msgspec_may_write_otherwise_is_canonical_in_every_place(value):
    for body in ({"a": value}, {"a": value, "b": 0}, {"a": [value]}, {"a": [0, value, 0]}):
        assert canonical_body(body) == canonical(body)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(text, values, max_size=4))
def test_any_body_is_canonical(body):
    assert canonical_body(body) == canonical(body)
