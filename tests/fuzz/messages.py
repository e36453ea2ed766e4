"""What is sent to the daemon and to a witness."""

from contextlib import suppress
from types import SimpleNamespace

from recorderd.daemon.ingest.messages import line_fields, read_message
from recorderd.datadir import record_names
from recorderd_format import model_reports, successions
from recorderd_format.admission import Admission
from recorderd_format.boundary import Judgement
from recorderd_format.boundary_lines import lines_of, observations_in, well_formed
from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import BadData
from recorderd_format.key_json import KeyJson
from recorderd_format.observations import Batch, Observation, Sensor, Surroundings, encode, read_batch
from recorderd_format.statements import Statement
from recorderd_witness import requests
from tests.fuzz.target import target
from tests.support.forger import OBSERVED_POLICY, RECORDER, Forger

SCOPE = Admission.parse(b'{"tools": ["R*"], "paths": ["src/**"], "hosts": ["*.example"], "datasets": ["a.?"]}').scope
SEEDS = [
    {"session_id": "s", "lost": 2, "id": "0" * 16, "late": True, "policy": "/p"},
    {
        "session_id": "A/é",
        "desc": {
            "event": "PreToolUse",
            "tool": {"name": "Read", "use_id": "1"},
            "duration_ms": 1.5,
            "bytes": {"input": 1},
        },
        "touched": {"paths": ["src/🎉", "/x"], "hosts": ["a.example", "[::1]"], "datasets": ["a.b"]},
        "partial": False,
    },
]


@target(*SEEDS)
def from_hooks(data):
    """Whatever is accepted gives a line that JSON can carry, with the scope check that a checker finds."""
    try:
        message = read_message(data)
    except BadData:
        return
    if message.ping:
        return
    fields, _ = line_fields(message, SimpleNamespace(scope=SCOPE, root="/p", exclusions=None))
    assert canonical(parse(canonical(fields))) == canonical(fields)
    if "scope" in fields:
        assert fields["scope"]["outside"] == SCOPE.outside(fields["tool"]["name"], fields["scope"]["touched"])
    name = record_names.file_name(record_names.record_session(message.session_id))
    assert name.isascii() and len(name) < 220 and "/" not in name and not name.startswith(".")


JUDGE = Admission.of(OBSERVED_POLICY).judge(Surroundings(root="/p", keys="/keys", hook_paths=("/hook",)))
SEEN = [
    *(Observation("read", path, at_ms=5) for path in ("/usr/lib/a", "src/a", "/keys/signing.key", "/etc/é")),
    Observation("write", "/tmp/a", by="runtime", tree=True),
    Observation("connect", host="a.example.org", address="[::1]", port=443),
    Observation("connect", address="192.0.2.1", port=53),
    Observation("exec", "/usr/bin/ssh-agent", unseen="unreadable"),
]


def batches():
    yield encode(Batch(Sensor("seccomp", ("files",), watch="0" * 16), "1" * 16, SEEN, connected=[1]))
    digest, tokens = "2" * 64, model_reports.Tokens(1, 2)
    reports = [
        model_reports.ModelCalled(model="m", provider="p", request=digest, answer=digest, tokens=tokens, session="s"),
        model_reports.ToolIssued(id="t", name="Bash", input=digest, runtime="codex"),
        model_reports.JournalVouched(run="r", head=digest),
    ]
    yield encode(Batch(Sensor("gateway", ("models",)), "1" * 16, model_reports=reports, last=True))


@target(batches)
def from_sensors(data):
    """No observation that is judged is left out of the lines, or is read back with another judgement."""
    try:
        batch = read_batch(data)
    except BadData:
        return
    assert read_batch(encode(batch)) == batch
    for seen in map(well_formed, batch.observations):
        if (judgement := JUDGE.judge(seen)) in (Judgement.INSIDE, Judgement.OUTSIDE):
            [(line, labels)] = lines_of(JUDGE, [seen], judgement is Judgement.OUTSIDE)
            [read] = observations_in(parse(canonical(line | {"labels": labels})))
            assert (read.outside, read.observation.path) == (judgement is Judgement.OUTSIDE, seen.path)
    for report in batch.model_reports:
        parse(canonical(list(model_reports.line_of(report))))


def signed_things():
    forger = Forger(pq="pq", at_ms=10**12).witnessed(counts=[1])
    yield forger.statements[0]
    yield {**forger.head(1).fields(), "req_sig": forger.head(1).sign(RECORDER)}
    for old in (forger, Forger(at_ms=10**12)):
        yield {"successions": [old.behind_rotation("next").succession]}


@target(signed_things)
def heads_statements_and_successions(data):
    """Each is refused as bad data, or is whole."""
    with suppress(BadData):
        head, signature = requests.parse_head(data)
        head.requested_by_recorder(signature)
        assert requests.parse_head(canonical(head.fields()))[0] == head
    with suppress(BadData):
        assert Statement.checked(parse(data)).at_ms == 10**12 + 15, "a changed statement passed"
    with suppress(BadData):
        requests.parse_successions(data)
    with suppress(BadData):
        assert (
            len(successions.follow([successions.RecorderIdentity(RECORDER.public_key)], KeyJson(data).successions)) <= 2
        )
