import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recorderd_format import limits
from recorderd_hook.lenient_json import parse_fields
from recorderd_hook.payload import parse
from tests.hook.support import VALUES
from tests.support import HOOK, ROOT, run
from tests.support.daemon import labels

BOM = b"\xef\xbb\xbf"
PYTHONS = [sys.executable, *Path.home().glob(".pyenv/versions/3.1[2-9].*/bin/python")]


@pytest.mark.parametrize(
    ("data", "value"),
    [
        (BOM + BOM + b'\r\n {"a": 1}\r\n', 1),
        (b'{"a": "x\xffy"}', "x\ufffdy"),
        (b'{"a": "\\ud83d"}', "\ud83d"),
        ('{"a": "x\u2028y"}'.encode(), "x\u2028y"),
        (b'{"a": "x\ty"}', "x\ty"),
        (b'{"a": NaN}', None),
        (b'{"a": ' + b"9" * 5000 + b"}", float("inf")),
    ],
)
def test_an_awkward_payload_is_read_whole(data, value):
    assert parse(data) == ({"a": value}, False)


@pytest.mark.parametrize("data", [b"", b"[1]", b'"a"', b"null", b"{", b'{"a', b"\xff\xfe{\0}\0", b"{]"])
def test_what_is_no_object_is_none(data):
    assert parse(data)[0] is None


def test_a_payload_cut_anywhere_keeps_just_the_fields_that_are_whole():
    fields = {"a": "é", "b": {"c": [1, "}"]}, "d": 123, "e": True}
    data = json.dumps(fields, ensure_ascii=False).encode()
    sizes = set()
    for end in range(len(data)):
        found, partial = parse(data[:end])
        assert found is None or (partial and found == dict(list(fields.items())[: len(found)]))
        sizes.add(len(found or ()))
    assert sizes == {0, 1, 2, 3, 4}


def test_more_after_the_object_makes_it_partial():
    assert parse(b'{"a": 1}{"a": 2}') == ({"a": 1}, True)


@given(st.dictionaries(st.text(), VALUES, min_size=1), st.sampled_from([None, 1]))
def test_the_lenient_parser_reads_what_the_strict_one_does(fields, indent):
    text = json.dumps(fields, indent=indent)
    assert parse_fields(text) == (json.loads(text), False)


def test_a_field_that_is_too_deep_is_left_out_and_those_after_it_are_kept():
    depth = 200_000
    data = b'{"a": 1, "deep": ' + b'[{"]\\"":' * depth + b"0" + b"}]" * depth + b', "z": 2}'
    assert parse(data) == ({"a": 1, "z": 2}, True)


@pytest.mark.parametrize("python", PYTHONS, ids=lambda path: Path(path).parents[1].name)
def test_nesting_up_to_the_limit_is_described_whole_without_the_slow_imports(python):
    script = f"""
import sys
sys.path += ["{ROOT}/hook", "{ROOT}/format"]
from recorderd_format.fingerprint import Fingerprinter
from recorderd_hook import describe, payload
depth = {limits.PAYLOAD_NESTING} - 1
sys.setrecursionlimit(depth + 1000)
given = '{{"a":' * depth + '{{"command":"sudo ssh h && curl https://b.example"}}' + "}}" * depth
fields, partial = payload.parse(b'{{"tool_input":%s}}' % given.encode())
fields.update(session_id="s", hook_event_name="PreToolUse", tool_name="T")
message = describe.describe(fields, Fingerprinter(bytes(32)), "/", partial=partial)
assert "partial" not in message and message["desc"]["bytes"]["input"] == len(given)
assert message["touched"]["hosts"] == ["b.example", "h"]
assert not {{"re", "json", "enum", "typing", "collections", "functools"}} & set(sys.modules)
"""
    subprocess.run([python, "-S", "-B", "-c", script], check=True)


def test_a_call_nested_far_past_the_limit_is_recorded_as_partial_with_its_name_and_id(daemon):
    deep = "[" * 20_000 + "]" * 20_000
    start = '{"session_id": "s", "hook_event_name": "PreToolUse", "tool_input": {"a": '
    run(HOOK, input=start + deep + '}, "tool_name": "T", "tool_use_id": "u"}', env=daemon.hook_env)
    line = daemon.lines()[-1]
    assert labels(line)["partial"] is True
    assert line["tool"] == {"name": "T", "use_id": "u"}
