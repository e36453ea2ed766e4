import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recorderd import BadData, Harness, Journal, Redaction, materialize, read_events, verify_chain
from recorderd_journal.redaction.seen_secrets import SeenSecrets
from tests.journal.support import calls, everything_in, payloads, user

R = "[REDACTED]"


def redacted(folder, payload, **rules):
    with Journal("h", trace_dir=folder, redact=Redaction(**rules)) as journal:
        journal.event("x", payload)
    return payloads(journal.path, "x")[0]


@pytest.mark.parametrize(
    ("rules", "payload", "expected"),
    [
        ({"keys": ["Email"]}, {"a": [{"EMAIL": {"x": 1}, "b": 2}]}, {"a": [{"EMAIL": R, "b": 2}]}),
        ({"keys": ["pre\u0301nom"]}, {"Prénom": 1}, {"Prénom": R}),
        ({"keys": ["pin"]}, {"a": '{"pin": 12, "b": 1}'}, {"a": f'{{"pin": "{R}", "b": 1}}'}),
        ({"keys": ["pin"]}, {"a": "got {'pin': 'x y'} back"}, {"a": f"got {{'pin': '{R}'}} back"}),
        ({"keys": ["pin"]}, {"a": '{ "b" :1}'}, {"a": '{ "b" :1}'}),
        ({"paths": ["a[*].b"]}, {"a": [{"b": 1, "B": 2}], "b": 3}, {"a": [{"b": R, "B": 2}], "b": 3}),
        ({"paths": ["a[*]", "b[*]"]}, {"a": [1, 2], "b": "x"}, {"a": [R, R], "b": "x"}),
        ({"paths": ["a.b"]}, {"a": '{"b": 1}'}, {"a": f'{{"b": "{R}"}}'}),
        ({"patterns": ["s-[a-z]+"]}, {"a": "x S-Ab y"}, {"a": f"x {R} y"}),
        ({"patterns": ["s-(?P<n>[a-z]+)"]}, {"a": "s-ab"}, {"a": R}),
        ({"patterns": ["s-[a-z]+"]}, {"a": {"s-a": 1, "s-b": 2}}, {"a": {R: 1, f"{R}#1": 2}}),
        ({"patterns": ["abc", "bcdef", "red"]}, {"a": f"abcdef {R}"}, {"a": f"{R} {R}"}),
        ({"keys": ["k"]}, {"a": "is 12345678", "b": 12345678, "k": "12345678"}, {"a": f"is {R}", "b": R, "k": R}),
        ({"keys": ["k"]}, {"a": "1234567", "k": "1234567"}, {"a": "1234567", "k": R}),
        ({"keys": ["k"]}, {"a": '"ab\\/cd\\u003cefg"', "k": "ab/cd<efg"}, {"a": f'"{R}"', "k": R}),
    ],
)
def test_rules_take_out_what_they_name_and_nothing_else(folder, rules, payload, expected):
    assert redacted(folder, payload, **rules) == expected


FILLER = "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8bC0eF2hI4kL6n"


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        *[
            ("key ", prefix + FILLER, ".")
            for prefix in ("sk-ant-api03-", "sk-proj-", "sk_live_", "ghp_", "github_pat_")
        ],
        *[("\\n", prefix + FILLER, "") for prefix in ("glpat-", "pypi-Ag", "xoxb-", "AIza", "npm_", "hf_")],
        ("", "AKIA" + FILLER[:16].upper(), ""),
        ("", f"eyJ{FILLER}.eyJ{FILLER}.{FILLER}", " "),
        ("-----BEGIN RSA PRIVATE KEY-----\n", FILLER, "\n-----END RSA PRIVATE KEY-----\nb"),
        ("-----BEGIN OPENSSH PRIVATE KEY-----\n", FILLER, ""),
        ("-H 'Authorization: Bearer ", FILLER, "'"),
        ("Authorization: Basic ", FILLER, ""),
        ("postgres://u:", "p@ss", "@db.example/x"),
        ("aws_secret_access_key = ", FILLER, ""),
        ('export DB_PASSWORD="', "hunter2hunter2", '"'),
    ],
)
def test_common_credentials_go_by_default(folder, before, secret, after):
    assert redacted(folder, {"a": before + secret + after}) == {"a": before + R + after}
    assert redacted(folder, {"a": before + secret + after}, credentials=False) == {"a": before + secret + after}


@pytest.mark.parametrize(
    "text",
    [
        "task-management-and-planning-overview",
        "API_KEY=$OTHER_VARIABLE",
        "TOKEN=os.environ['T']",
        "git@host.example:a/b",
        "http://h.example:80/a@b",
    ],
)
def test_what_only_resembles_a_credential_stays(folder, text):
    assert redacted(folder, {"a": text}) == {"a": text}


def strings_in(value):
    """Every string in a value, and in any JSON that those hold."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from strings_in(item)
    elif isinstance(value, str):
        yield value
        if value[:1] in ("{", "[", '"'):
            try:
                yield from strings_in(json.loads(value))
            except ValueError:
                pass


WRAPS = [
    lambda value: [value],
    lambda value: {"note": value},
    lambda value: {str(value): 1},
    lambda value: f"before {value} after",
    json.dumps,
    lambda value: json.dumps({"r": value}, ensure_ascii=False),
]
secrets = st.text(st.sampled_from("abZ09 \"'\\/\né東🧾\u2028"), min_size=5, max_size=30).map(lambda text: f"q{text}x7")


@settings(max_examples=60)
@given(
    st.lists(secrets, min_size=1, max_size=3),
    st.sampled_from(["key", "path", "pattern"]),
    st.lists(st.sampled_from(WRAPS), max_size=4),
)
def test_a_secret_is_in_nothing_written_once_a_rule_has_met_it(secrets, rule, wraps):
    rules = {"key": {"keys": ["token"]}, "path": {"paths": ["input.Token"]}, "pattern": {"patterns": ["(?s)^q.*x7$"]}}
    streamed = []
    with tempfile.TemporaryDirectory() as folder:
        with Journal("h", trace_dir=folder, redact=Redaction(**rules[rule]), on_event=streamed.append) as journal:
            for secret in secrets:
                back = secret
                for wrap in wraps:
                    back = wrap(back)
                text = back if isinstance(back, str) else json.dumps(back)
                journal.tool_call("login", {"Token": secret, "again": back}, id="c")
                journal.tool_result("login", back, id="c")
                shown = journal.for_model("login", "x" * 2040 + text + "x" * 20_000, id="c")
                journal.model_call(system=text, messages=[user([back]), user(shown)], tools=[{"description": text}])
                journal.model_response(text)
                journal.notes.write("n", text)
                journal.lessons.propose(text, text)
                journal.verification("v", False, text)
                journal.model_swap("m", reason=text)
                journal.model_swap("n", reason=text)
            journal.finish(output=back, reason=text)
        assert verify_chain(journal.path).ok
        assert streamed == read_events(journal.path)
        assert len(payloads(journal.path, "memory_proposed")) == len(secrets)
        stored = [path.read_text() for path in Path(folder).rglob("*") if path.is_file()]
        for text in strings_in([streamed, stored]):
            for secret in secrets:
                assert secret not in text
                assert json.dumps(secret)[1:-1] not in text


@settings(max_examples=60)
@given(st.lists(st.binary(min_size=8, max_size=50), min_size=1, max_size=40), st.binary(max_size=20))
def test_stored_secrets_are_found_again_whether_few_or_many(secrets, between):
    first = SeenSecrets()
    for secret in secrets:
        first.add(secret)
    text = between.join(secrets)
    expected = {(at, at + len(s)) for s in secrets for at in range(len(text)) if text.startswith(s, at)}
    assert set(SeenSecrets(b"\n".join(first.unsaved)).spans(text)) == expected


@pytest.mark.parametrize("others", [0, 600])
def test_a_secret_is_found_wherever_it_stands_in_a_long_text(others):
    seen, secret = SeenSecrets(), b"correct-horse-battery"
    for known in (secret, *(b"%d@mail.example" % number for number in range(others))):
        seen.add(known)
    again = SeenSecrets(b"\n".join(seen.unsaved))
    for at in (0, *range(32_740, 32_780), 70_000):
        assert list(again.spans(b"." * at + secret)) == [(at, at + len(secret))]


def test_a_quoted_secret_is_found_among_far_apart_escapes(folder):
    secret, gap = 'pässe "word" 1', "x" * 5000
    with Journal("h", trace_dir=folder, redact=Redaction(keys=["password"])) as journal:
        journal.tool_call("login", {"password": secret}, id="1")
        journal.tool_result("login", gap.join([json.dumps(secret), "\\n", json.dumps(secret), secret]), id="1")
        journal.tool_result("env", '{"line": "TOKEN\\u003dhush-hush-42"}', id="2")
    results = [result["content"] for result in payloads(journal.path, "tool_result")]
    assert results == [gap.join(['"[REDACTED]"', "\\n", '"[REDACTED]"', "[REDACTED]"]), '{"line": "TOKEN=[REDACTED]"}']


def test_tool_schemas_stay_valid_and_lose_their_sample_values(folder):
    def tool(sample):
        properties = {"email": {"type": "string", "default": sample}, "type": {"type": ["string", "null"]}}
        schema = {"type": "object", "properties": properties, "required": ["email"]}
        return {"name": "mail", "description": f"Like {sample}.", "input_schema": schema}

    rules = Redaction(keys=["email", "type", "name"], patterns=["^object$"])
    with Journal("h", trace_dir=folder, redact=rules) as journal:
        journal.model_call(messages=[], tools=[tool("zoe@example.com")])
    found = materialize(journal.path, calls(journal.path)[0])
    assert (found.state.tools, found.context_faithful) == ([tool(R)], False)


def test_the_rules_of_harness_folder_and_caller_all_apply_even_to_the_snapshot(folder):
    (folder / "a.py").write_text("secret-abc")
    (folder / "harness.yaml").write_text("files: [a.py]\nlogging: {redact: ['secret-\\w+', '[0-9a-f]{12}']}")
    (folder / "rules.json").write_text('{"redact": {"keys": ["b"]}}')
    harness = Harness.load(folder)
    with Journal(harness, trace_dir=folder, snapshot_files=True, redact=Redaction(keys=["c"])) as journal:
        journal.event("x", {"a": "secret-x", "b": 1, "c": 1})
    assert payloads(journal.path, "x") == [dict.fromkeys("abc", R)]
    described = payloads(journal.path, "run_started")[0]["harness"]
    assert (described["contents"], described["files"]) == ({"a.py": R}, harness.describe()["files"])


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ('{"redact": {"patterns": ["("]}}', "no regular expression"),
        ('{"redact": {"patterns": ["a*"]}}', "empty string"),
        ('{"redact": {"paths": ["a[0]"]}}', "joined by dots"),
        ('{"redact": {"keys": "email"}}', "list of strings"),
        ('{"redact": {"key": ["email"]}}', "unknown setting 'key'"),
        ('{"Redact": {}}', "unknown setting 'Redact'"),
        ('{"retention": {"days": "30"}}', "number above 0"),
        ('{"retention": {"max_runs": 0}}', "number above 0"),
        ("redact: []", "not JSON"),
    ],
)
def test_a_bad_rule_is_refused_before_anything_is_written(folder, rules, cause):
    (folder / "rules.json").write_text(rules)
    with pytest.raises(BadData, match=f"rules.json: .*{cause}"):
        Journal("h", trace_dir=folder, input="private")
    assert everything_in(folder) == rules.encode()


def test_only_tool_definitions_are_spared_and_not_their_settings(folder):
    server = {"type": "mcp", "name": "crm", "authorization": "hush-hush-42"}
    with Journal("h", trace_dir=folder, redact=Redaction(keys=["authorization", "name"])) as journal:
        journal.model_call(messages=[], tools=[server])
        journal.event("inventory", {"tools": [{"name": "hammer"}]})
    assert payloads(journal.path, "context_tools")[0]["tools"] == [{**server, "authorization": "[REDACTED]"}]
    assert payloads(journal.path, "inventory") == [{"tools": [{"name": "[REDACTED]"}]}]
