"""The built-in rules, each with its own examples."""

import json
import random
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recorderd_journal.redaction import assignments, key_blocks, names, positions, tokens
from recorderd_journal.redaction.credentials import credentials_in
from recorderd_journal.redaction.finder import DIGIT_THEN_LETTER, Finder
from recorderd_journal.redaction.redactor import Redactor
from recorderd_journal.redaction.values import is_distinctive
from recorderd_journal.rules import Redaction
from tests.support.secrets import filled, is_left_in, strings_of

R = "[REDACTED]"
EXAMPLES = [example for rules in (assignments, key_blocks, positions, tokens) for example in rules.EXAMPLES]


def redacted(content):
    redactor = Redactor(Redaction())
    return redactor.sweep(redactor.apply({"content": content}))["content"]


def unmarked(example):
    return example.replace("«", "").replace("»", "")


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_rule_takes_out_what_its_example_marks_and_nothing_else(example):
    for seed in range(5):
        text = filled(example, seed)
        assert redacted(unmarked(text)) == re.sub("«.*?»", R, text)


@pytest.mark.parametrize(
    "written",
    [
        lambda text: text.replace("\n", "\r\n") + "\r\n",
        lambda text: f"é 世界\n{text}\nmore",
        lambda text: {"a": [1, {"stdout": text}], "b": "x"},
        lambda text: json.dumps({"log": f"$ cat\n{text}\n"}, ensure_ascii=False),
    ],
    ids=["crlf", "not ascii", "nested", "quoted"],
)
def test_the_examples_secrets_go_however_the_text_arrives(written):
    left = []
    for example in map(filled, EXAMPLES):
        held = "\n".join(strings_of(redacted(written(unmarked(example)))))
        left += [example for secret in re.findall("«(.*?)»", example) if secret in held.replace("postgres:", "")]
    assert left == []


@pytest.mark.parametrize(("issuer", "prefixes", "characters", "fewest"), tokens.SHAPES)
def test_a_token_of_each_known_shape_goes_without_a_name(issuer, prefixes, characters, fewest):
    for prefix in prefixes.split():
        for seed in range(20):
            body = "".join(random.Random(seed).choices(characters.replace(".", ""), k=fewest))
            token = prefix + (f"{body}.{body}.{body}" if prefix == "eyJ" else body)
            assert redacted(f"see {token}, then") == f"see {R}, then"
        assert redacted(f"see {prefix}{'x' * 40}") == f"see {prefix}{'x' * 40}"


@pytest.mark.parametrize(("strength", "examples"), names.EXAMPLES.items())
def test_a_name_is_understood_in_any_spelling(strength, examples):
    assert {name: names.strength_of(name) for name in examples.split()} == dict.fromkeys(examples.split(), strength)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ({"user": "postgres", "password": "postgres"}, {"user": "postgres", "password": R}),
        ({"password": None, "city": "marmalade"}, None),
        ({"password": {"type": "string", "title": "marmalade"}}, None),
        ({"env": [{"name": "DB_PASS", "value": "marmalade"}]}, {"env": [{"name": "DB_PASS", "value": R}]}),
        (["psql", "--password", "marmalade", "app"], ["psql", "--password", R, "app"]),
        (["mysql", "-u", "root", "-pmarmalade"], ["mysql", "-u", "root", f"-p{R}"]),
        ({"headers": {"Authorization": "Bearer <30>"}}, {"headers": {"Authorization": f"Bearer {R}"}}),
        ({"ghp_<36>": 1}, {R: 1}),
        ({"type": "tool_use", "id": "toolu_01<22>", "name": "get_token", "input": {}}, None),
        ({"type": "thinking", "thinking": "I need the token", "signature": "<B400>"}, None),
        ({"type": "reasoning", "encrypted_content": "gAAAAA<400>", "id": "rs_<H48>"}, None),
    ],
)
def test_names_and_values_are_paired_in_a_payloads_own_structure(content, expected):
    assert redacted(filled(content)) == (expected or filled(content))


def test_images_and_other_base64_stay_whole():
    blobs = [filled("<B50000>", seed) for seed in range(20)]
    wrapped = "\n".join(re.findall(".{76}", "".join(blobs[:5])))
    assert redacted([{"data": blob} for blob in blobs]) == [{"data": blob} for blob in blobs]
    assert redacted(wrapped) == wrapped


def test_a_secret_longer_than_any_rule_reads_goes_whole():
    for text in ("TOKEN=<B9000>", '{"password": "<B9000>"}', {"secret": "<B9000>"}, "eyJ<20>.<9000>.<40>"):
        assert len("".join(strings_of(redacted(filled(text))))) < 40


@pytest.mark.parametrize("word", ["postgres", "rabbitmq", "marmalade", "postgres16", "python3.11", "my-database"])
def test_what_could_be_ordinary_text_is_not_swept(word):
    assert not is_distinctive(word)


@pytest.mark.parametrize("secret", ["<12>9x", "Winter2024!", "hunter2hunter2", "purple otter climbs nine hills"])
def test_a_password_that_is_no_ordinary_text_is_swept(secret):
    secret = filled(secret)
    assert not is_left_in(secret, "".join(redacted([f'password = "{secret}"', f"tried {secret} twice"])))


PIECES = sorted({piece for example in EXAMPLES for piece in re.findall(r"\w+|\W", unmarked(filled(example)))})


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*PIECES, "\x1d", "\x1e", "\ud800", "İ"]), max_size=12),
    st.sampled_from(EXAMPLES),
    st.data(),
)
def test_no_text_makes_a_rule_fail(pieces, example, data):
    text = unmarked(filled(example))
    start, end = sorted(data.draw(st.integers(0, len(text))) for _ in range(2))
    for damaged in (text[:end], text[start:], text[:start] + "".join(pieces) + text[end:]):
        assert all(0 <= first <= last <= len(damaged) for first, last in credentials_in(damaged))


def calls_made(text):
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        credentials_in(text)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("joint", ["", " ", "\n"])
def test_work_grows_no_faster_than_repeated_text(joint):
    for piece in (
        "password=",
        'token="a ',
        "-----BEGIN PRIVATE KEY-----",
        "://a:b@",
        "eyJ0a.",
        "a,password",
        "cookie:a=",
    ):
        assert calls_made((piece + joint) * 800) < 2.5 * calls_made((piece + joint) * 400)


@settings(max_examples=50)
@given(st.lists(st.sampled_from(["pw", "Key", "SECRET", "sec", "-p", "1", "a", " ", "." * 32_765]), max_size=12))
def test_the_finder_finds_what_a_plain_search_does(pieces):
    text, words = "".join(pieces).encode(), {b"pw", b"key", b"secret", b"-p"}
    patterns = {DIGIT_THEN_LETTER: b"[0-9][a-z]", **{word: word for word in words}}
    found = {word: [hit.start() for hit in re.finditer(pattern, text.lower())] for word, pattern in patterns.items()}
    assert Finder(words).find(text) == {word: places for word, places in found.items() if places}
