"""What an operator writes: policies, their patterns, redaction rules, profiles, harnesses, and times."""

import json
import math
import re
from contextlib import suppress
from pathlib import Path

from recorderd_boundary import profile
from recorderd_format import spans
from recorderd_format.admission import Admission, boundary_policy, read_policy, scope_lists
from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import BadData
from recorderd_format.globs import Globs
from recorderd_format.observations import Observation, Surroundings
from recorderd_journal.harness.spec import Harness
from recorderd_journal.redaction.redactor import Redactor
from recorderd_journal.rules import Redaction, read_rules
from tests.format.test_scope import WILDCARDS
from tests.fuzz.target import as_text, target
from tests.support import ROOT
from tests.support.forger import OBSERVED_POLICY


def vectors(name):
    return map(json.loads, (ROOT / f"tests/data/vectors/{name}.jsonl").read_text().splitlines())


@target(
    (ROOT / "deploy/admission.json").read_bytes(),
    OBSERVED_POLICY | {"paths": ["**", "!secret/**"], "datasets": ["a.*"], "labels": {"a": "b"}, "purpose": "p"},
)
def admissions(data):
    """One that is accepted can be signed, read again and judged by."""
    with suppress(BadData):
        canonical(scope_lists(read_policy(data)))
    try:
        admission = Admission.parse(data)
    except BadData:
        return
    assert Admission.of(parse(canonical(admission.policy))).sha256 == admission.sha256
    admission.scope.outside("Read", {"paths": ["a"], "hosts": ["a.example"], "datasets": ["a.b"]})
    if admission.boundary:
        Admission.of(boundary_policy(admission.policy))
        admission.judge(Surroundings(root="/p")).judge(Observation("read", "/etc/a"))


@target(lambda: (f"{row['value']}\0{row['pattern']}" for row in vectors("scope") if row["kind"] == "paths"))
def patterns(data):
    """A path, then patterns. With few wildcards, a regular expression is quick enough to compare with."""
    path, *given = as_text(data).split("\0")
    matched = Globs(given, "/").match(path)
    if data.count(b"*") < 6 and len(path) < 40 and data.isascii() and b"\r" not in data:
        parts = (re.findall(r"\*\*/|\*\*|.", pattern, re.DOTALL) for pattern in given)
        expressions = ("".join(WILDCARDS.get(part) or re.escape(part) for part in each) for each in parts)
        assert matched == any(re.fullmatch(expression, path) for expression in expressions)


def as_doubles(text):
    """`JSON.stringify` writes a number that is too large for one as null."""

    def number(digits):
        return float(digits) if math.isfinite(float(digits)) else None

    return json.loads(text, parse_int=number, parse_float=number)


@target(lambda: (row["json"] for row in vectors("canonical")))
def canonical_form(data):
    try:
        text = canonical(parse(data))
    except BadData:
        return
    assert canonical(parse(text)) == text
    assert as_doubles(text) == as_doubles(data)


@target(
    {"redact": {"keys": ["pin"], "paths": ["a[*].b"], "patterns": ["sw[o0]rd(fish)?"], "credentials": True}},
    {"redact": ["x+"], "retention": {"days": 1.5, "max_runs": 2, "max_bytes": 3}, "snapshots": False},
)
def journal_rules(data):
    """Rules that are accepted can be applied."""
    Path("rules.json").write_bytes(data)
    try:
        redaction, _ = read_rules(".")
    except BadData:
        return
    redactor = Redactor(redaction or Redaction())
    redactor.apply({"pin": 1, "a": [{"b": "swordfish"}]})
    assert not redactor.left_out


@target("2027-01-02", "2027-01-02T07:30:00+01:00", "yesterday", "3h", "7 d")
def times(data):
    with suppress(BadData):
        start, end = spans.span(as_text(data), as_text(data))
        assert start <= end


@target(
    {
        "defaultAction": "SCMP_ACT_ERRNO",
        "syscalls": [{"names": ["openat", "read", "sendto"], "action": "SCMP_ACT_ALLOW"}],
    },
    {
        "defaultAction": "SCMP_ACT_ALLOW",
        "flags": [],
        "syscalls": [{"name": "bpf", "action": "SCMP_ACT_ERRNO", "args": []}],
    },
)
def seccomp_profiles(data):
    """No rule of one that is accepted lets a file be opened unobserved."""
    with suppress(BadData):
        rules = profile.observed(parse(data), "/listener", "", killable=True)["syscalls"]
        assert not any("openat" in rule["names"] and rule["action"] == "SCMP_ACT_ALLOW" for rule in rules)


@target((ROOT / "examples/agent/harness.yaml").read_bytes())
def harnesses(data):
    Path("harness").mkdir(exist_ok=True)
    Path("harness/harness.yaml").write_bytes(data)
    with suppress(BadData):
        Harness.load("harness").describe()
