import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recorderd_format import limits, names
from recorderd_format.admission import Admission
from recorderd_format.errors import BadData
from recorderd_format.globs import Globs, _Bits, within
from recorderd_format.scope import Scope
from tests.support import ROOT


def admission(**policy):
    return Admission.parse(json.dumps(policy).encode())


def test_each_scope_vector_has_its_answer():
    vectors = [json.loads(line) for line in (ROOT / "tests/data/vectors/scope.jsonl").read_bytes().splitlines()]
    wrong = []
    for vector in vectors:
        kind, value = vector["kind"], vector["value"]
        scope = Scope({"tools": [], "paths": [], "hosts": [], kind: [vector["pattern"]]})
        outside = scope.outside(value, {kind: [value]})
        if bool(outside["tool" if kind == "tools" else kind]) == vector["inside"]:
            wrong.append(vector)
    assert len(vectors) > 300
    assert wrong == []


@given(st.lists(st.text("ab/*?", max_size=7), max_size=4), st.text("ab/\n", max_size=7))
def test_a_list_matches_when_one_of_its_patterns_does(patterns, text):
    assert Globs(patterns, "/").match(text) == any(Globs([pattern], "/").match(text) for pattern in patterns)


def test_a_pattern_that_stalls_a_backtracking_matcher_is_answered():
    globs = Globs(["**a" * 500 + "b", "**/" * 500 + "c"], "/")
    assert not globs.match("a" * 4000)
    assert globs.match("a" * 4000 + "b")
    assert globs.match("a/" * 2000 + "c")


def test_answers_hold_when_remembered_steps_are_dropped():
    assert Globs(["*x"], "/").match("".join(map(chr, range(0x100, 0x5000))) + "x")


def test_hosts_are_sorted_before_they_are_lower_cased():
    assert admission(hosts=["a.example", "Z.example"]).lists["hosts"] == ["z.example", "a.example"]


@pytest.mark.parametrize("pattern", ["**", "*", "**/*", "*/**/*", "/**", "*/*/*"])
def test_no_usual_pattern_admits_a_partial_call(pattern):
    outside = admission(paths=[pattern]).scope.outside("Read", {"paths": [names.PARTIAL_PATH]})
    assert outside["paths"] == [names.PARTIAL_PATH]


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ({"host": []}, 'did you mean "hosts"'),
        ({"Tools": []}, 'did you mean "tools"'),
        ({"tools": "Read"}, "list of strings"),
        ({"hosts": ["https://a.example"]}, "without scheme"),
        ({"hosts": ["a.example:443"]}, "port"),
        ({"paths": ["./src/**"]}, "leave out"),
        ({"paths": ["~/x"]}, "absolute"),
        ({"paths": ["*/*/*/*/*/*/*"]}, "would hide"),
        ({"tools": [" Read"]}, "space"),
        ({"labels": {"recorderd.late": True}}, "reserved"),
        ({"labels": {"a": []}}, "must be a string"),
    ],
)
def test_a_slip_in_a_policy_is_named(policy, cause):
    with pytest.raises(BadData, match=cause):
        admission(**policy)


@pytest.mark.parametrize(
    ("pattern", "cause"), [("!", "empty"), ("! .env", "space"), ("!!a", "second"), ("!~/.ssh/**", "absolute")]
)
def test_an_exclusion_that_would_exclude_nothing_is_refused(pattern, cause):
    with pytest.raises(BadData, match=cause):
        admission(paths=["**", pattern])


@pytest.mark.parametrize(
    ("patterns", "path", "outside"),
    [
        (["src/**", "!**/x"], "!a/x", True),  # the format takes the "!" for a letter
        (["**", "!a", "*/*/*/*/*/*/*a"], "a", True),  # this matches the reserved entry that names the path
        (["**", "!*/**"], "a", False),
        (["**", "/**", "!/home/**"], "a", False),
        (["**", "/**", "!/home/**"], "/home/other", True),
    ],
)
def test_no_pattern_undoes_an_exclusion_and_none_reaches_too_far(patterns, path, outside):
    policy = admission(paths=patterns)
    touched = policy.exclusions.marked("Read", {"paths": [path]}, "/home/me/p")
    assert bool(policy.scope.outside("Read", touched)["paths"]) == outside


def test_the_formats_own_check_knows_no_exclusion_so_that_stored_records_keep_their_verdicts():
    assert admission(paths=["**", "!.env"]).scope.outside("Read", {"paths": [".env"]})["paths"] == []


WILDCARDS = {"**/": "(?:[^\n]*/)?", "**": "[^\n]*", "*": "[^/]*", "?": "[^/]"}
patterns = st.lists(st.sampled_from([*"aab//", *WILDCARDS]), max_size=6).map("".join)


@given(st.lists(patterns, max_size=6), st.lists(st.text("aabb//\nxy*", max_size=8), min_size=10, max_size=30))
def test_the_trie_and_the_bits_agree_with_regular_expressions(patterns, texts):
    globs = Globs(patterns, "/")
    bits = _Bits(globs._patterns, "/")
    expressions = [re.sub(r"\*\*/|\*\*|\*|\?", lambda found: WILDCARDS[found[0]], pattern) for pattern in patterns]
    for text in texts * 2:
        expected = any(re.fullmatch(expression, text) for expression in expressions)
        assert globs.match(text) == (text in globs._plain or bits.match(text)) == expected


@pytest.mark.parametrize("shape", ["**/pkg{}/**", "services/{}/src/**", "**/*.{}", "docs/{}.md"])
def test_the_most_paths_of_a_call_against_the_most_patterns_are_within_the_limit_of_work(shape):
    chance = random.Random(1)
    patterns = [shape.format(chance.randbytes(4).hex()) for _ in range(limits.PATTERNS)]
    paths = [pattern.replace("**", "a/b").replace("*", "c") for pattern in patterns[: limits.TOUCHED_ENTRIES]]
    assert within(limits.SCOPE_WORK, all, map(Globs(patterns, "/").match, paths))
