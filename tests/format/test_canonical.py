import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import BadData
from tests.support import ROOT, second_checker

VECTORS = [json.loads(line) for line in (ROOT / "tests/data/vectors/canonical.jsonl").read_bytes().splitlines()]

texts = st.text(st.characters() | st.sampled_from('\ud800\udbff\udc00\ue000\uffff🎉\u2028\x7f\x00"\\'), max_size=6)
numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
powers = st.builds(lambda digits, power: float(f"{digits}e{power}"), st.integers(-999, 999), st.integers(-12, 25))
usual = st.integers(-999, 999) | st.sampled_from([0.0, -0.0, 10.0, 0.5, -100.05, 2.0**53, 1e15])
series = st.builds(list.__add__, st.lists(usual, min_size=9, max_size=12), st.lists(numbers | powers, max_size=1))
values = st.recursive(
    st.none() | st.booleans() | numbers | powers | texts | series,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
)


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: ascii(vector["json"]))
def test_each_vector_has_its_canonical_form(vector):
    assert canonical(json.loads(vector["json"])).hex() == vector["canonical_utf8_hex"]


@pytest.mark.interop
@settings(max_examples=25)
@given(st.lists(values, min_size=40, max_size=40))
def test_javascript_writes_the_same_bytes(batch):
    texts = [json.dumps(value) for value in batch]
    theirs = second_checker("canon", input="\n".join(texts).encode(), text=False).stdout.split(b"\n")[:-1]
    assert [canonical(json.loads(text)) for text in texts] == theirs


def test_an_integer_beyond_a_double_is_null():
    assert canonical([10**400, float("nan")]) == b"[null,null]"


def test_a_long_list_of_numbers_is_spelt_as_each_of_them_is():
    for odd in (-0.0, 1.0, 1e-7, 1e-5, 1e16, 2**53 + 1, -(10**400), float("nan"), float("inf"), True):
        for numbers in ([odd, *range(9)], [*range(9), odd], [odd, *[0.5, 1e-9, -0.0, 2.0**53 + 2] * 2, odd]):
            assert canonical(numbers) == b"[%s]" % b",".join(map(canonical, numbers))


def test_two_halves_of_a_character_are_that_character():
    assert canonical("\ud83c\udf89") == canonical("🎉")


@pytest.mark.parametrize("value", [(1,), {1: 2}, b"x", {"a": {1}}])
def test_a_value_that_is_not_json_is_refused(value):
    with pytest.raises(TypeError):
        canonical(value)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"a":{"b":1,"b":1}}', '"b" stands twice'),
        (b"[NaN]", "NaN"),
        (b"{} {}", "more follows"),
        (b" ", "empty"),
        (b"\n// note\n{}", "line 2, before '/'"),
        ("{}".encode("utf-16"), "UTF-8"),
        (b"[" * 1_000_000, "nested"),
    ],
    ids=lambda value: value[:12],
)
def test_ambiguous_json_is_refused_with_the_cause(data, cause):
    with pytest.raises(BadData, match=cause):
        parse(data)


def test_a_bom_and_white_space_change_nothing():
    assert parse(b'\xef\xbb\xbf\r\n {"a": 1}\r\n') == {"a": 1}
