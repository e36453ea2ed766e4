"""Whatever a key's holder signs, every command ends in a verdict and prints plain text."""

import json

import pytest

from recorderd_format import names
from tests.support.forger import Forger

ODD = [None, True, -1, 1e308, 10**30, "", "\ud800\x1b", [], [[1]], {}, {"a": {"b": None}}, {"a": ["b"]}]
FIELDS = "model reason source duration_ms agent tool fp scope fp_cwd fp_purpose recorder policy_sha256 labels".split()
LABELS = [value for value in vars(names).values() if isinstance(value, str) and value.startswith(names.OWN_PREFIX)]


def commands(record):
    yield from (["verify", record], ["verify", record.parent, "--json"], ["show", record], ["show", record, "--json"])
    yield from (["ls", record.parent, "--label", "a=b"], ["ls", record.parent], ["export", record, "--format", "csv"])
    yield "report", record, "-o", record.with_suffix(".html")


def gives_verdicts(cli, record):
    for command in commands(record):
        done = cli(*command)
        assert done.exit_code in (0, 1, 3), done.output
        assert done.output.replace("\n", "").isprintable()
        for line in done.stdout.splitlines() if "--json" in command else ():
            json.loads(line, parse_constant=pytest.fail)


@pytest.mark.parametrize("odd", ODD, ids=ascii)
def test_a_value_of_any_type_in_any_field_or_label(odd, folder, cli):
    forger = Forger(labels=dict.fromkeys(["a", *LABELS], odd)).call("Curl", labels=dict.fromkeys(LABELS, odd))
    forger.call(model=odd, duration_ms=odd).close(reason=odd, labels=dict.fromkeys(LABELS, odd))
    gives_verdicts(cli, forger.save(folder))
    for field in FIELDS:
        for event in (names.PRE_TOOL_USE, names.POST_TOOL_USE):
            forger.add(event, **{field: odd})
    gives_verdicts(cli, forger.save(folder))


@pytest.mark.parametrize("t", ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59.9999Z", "2027-01-02Z", "20270102T07Z"])
def test_a_time_at_the_calendars_ends(t, folder, cli):
    gives_verdicts(cli, Forger(t=t).call().add("Stop", t=t).witnessed(counts=[2]).save(folder))


@pytest.mark.parametrize("outside", [{"tool": ["x"]}, {"paths": True}, {"other": ["x"]}, {"\x1b": True}])
def test_a_scope_check_of_another_shape(outside, folder, cli):
    gives_verdicts(
        cli, Forger().ask(scope={"touched": {"other": ["y"], "tools": ["z"]}, "outside": outside}).save(folder)
    )
