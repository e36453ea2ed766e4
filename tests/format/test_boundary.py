import json

import pytest

from recorderd_format.admission import Admission
from recorderd_format.boundary import Judgement
from recorderd_format.boundary_lines import lines_of, observations_in, well_formed
from recorderd_format.errors import BadData
from recorderd_format.observations import Observation as Seen
from recorderd_format.observations import Surroundings
from recorderd_format.scope import is_outside

UNRECORDED, INSIDE, OUTSIDE = Judgement
SECTION = {
    "read": ["/usr/**", "/proc/**", "/etc/**", "!/etc/shadow", "!/h/private"],
    "write": ["/h/**", "!/h/.bashrc"],
    "hosts": ["*.Model.test"],
    "unreadable": ["/usr/bin/ssh-agent"],
    "runtime_read": ["/r/npmrc"],
    "runtime_hosts": ["Plugins.test"],
}
POLICY = {
    "paths": ["**", "/s/**", "!.env", "!/h/.ssh"],
    "hosts": ["a.test", "10.*.*.*", "!10.0.0.9"],
    "boundary": SECTION,
}
AROUND = Surroundings("/h/p", "/s/keys", ("/d/hook", "/s/keys/fingerprint.key"), homes={".codex": "/s/cx"})
JUDGE = Admission.parse(json.dumps(POLICY).encode()).judge(AROUND)
CASES = [
    (Seen("read", "/usr/lib/a"), UNRECORDED),
    (Seen("read", "/usr"), UNRECORDED),
    (Seen("connect", host="plugins.test", by="runtime"), INSIDE),
    (Seen("connect", host="plugins.test", address="192.0.2.1", port=443, by="helper"), INSIDE),
    (Seen("connect", host="plugins.test", address="192.0.2.1", port=443), OUTSIDE),
    (Seen("connect", host="plugins.test", by="provider"), OUTSIDE),
    (Seen("read", "/r/npmrc", by="helper"), INSIDE),
    (Seen("write", "/r/npmrc", by="runtime"), OUTSIDE),
    (Seen("read", "/r/npmrc"), OUTSIDE),
    (Seen("read", "/h/.claude/.credentials.json", by="helper"), OUTSIDE),
    (Seen("write", "/d/hook/spool", by="helper"), OUTSIDE),
    (Seen("exec", "/usr/bin/git"), UNRECORDED),
    (Seen("write", "/usr/lib/a"), OUTSIDE),
    (Seen("connect", "/etc/a.sock"), OUTSIDE),
    (Seen("connect", "/h/a.sock"), UNRECORDED),
    (Seen("read", "/h/a"), UNRECORDED),
    (Seen("read", "/h/private/a"), OUTSIDE),
    (Seen("write", "/h/.bashrc"), OUTSIDE),
    (Seen("read", "/etc/shadow"), OUTSIDE),
    (Seen("read", "/h/.ssh/id"), OUTSIDE),
    (Seen("read", ".env"), OUTSIDE),
    (Seen("write", "src/a.py", at_ms=7), INSIDE),
    (Seen("read", "/d/hook/spool", by="hook"), UNRECORDED),
    (Seen("write", "/d/hook/spool"), OUTSIDE),
    (Seen("read", "/s/keys/recorder-ed25519.pem", by="runtime"), OUTSIDE),
    (Seen("read", "/s/keys/by-id/a/b", by="hook"), OUTSIDE),
    (Seen("read", "/s/keys/key.json"), INSIDE),
    (Seen("read", "/h/.claude/.credentials.json"), OUTSIDE),
    (Seen("read", "/h/.claude/.credentials.json", by="runtime"), UNRECORDED),
    (Seen("read", "/s/cx/auth.json"), OUTSIDE),
    (Seen("read", "/h/.claude/projects/-h-p/a.jsonl"), UNRECORDED),
    (Seen("read", "/h/.claude/projects/-h-p-2/a.jsonl"), OUTSIDE),
    (Seen("read", "/proc/7/environ"), OUTSIDE),
    (Seen("read", "/proc/self/environ"), UNRECORDED),
    (Seen("read", ".claude/settings.json"), INSIDE),
    (Seen("read", ".codex/thread_history_1.sqlite-wal"), OUTSIDE),
    (Seen("read", ".codex/secrets/local.age"), OUTSIDE),
    (Seen("read", ".claude/file-history/session/a@v1"), OUTSIDE),
    (Seen("read", ".claude/.config.json"), OUTSIDE),
    (Seen("read", ".gemini/a2a-oauth-tokens.json"), OUTSIDE),
    (Seen("write", ".claude/settings.json"), OUTSIDE),
    (Seen("write", ".claude", tree=True), OUTSIDE),
    (Seen("connect", host="api.model.test", address="1.2.3.4", port=443), UNRECORDED),
    (Seen("connect", host="a.test", address="[::1]", port=443), INSIDE),
    (Seen("connect", host="b.test", address="10.0.0.1", port=80), INSIDE),
    (Seen("connect", host="a.test", address="10.0.0.9", port=80), OUTSIDE),
    (Seen("connect", host="b.test"), OUTSIDE),
    (Seen("exec", "/usr/bin/ssh-agent", unseen="unreadable"), INSIDE),
    (Seen("exec", "/usr/bin/gpg", unseen="unreadable"), OUTSIDE),
    (Seen("connect", address="10.0.0.1", port=3128, unseen="proxy"), OUTSIDE),
]


@pytest.mark.parametrize(("seen", "expected"), CASES, ids=str)
def test_an_observation_is_judged_and_its_line_gets_the_same_verdict_from_the_format(seen, expected):
    assert JUDGE.judge(seen) is expected
    if expected is UNRECORDED:
        return
    ((line, labels),) = lines_of(JUDGE, [seen], expected is OUTSIDE)
    assert line["scope"]["outside"] == JUDGE.scope.outside(line["tool"]["name"], line["scope"]["touched"])
    assert is_outside(line["scope"]["outside"]) == (expected is OUTSIDE)
    ((back, outside, _),) = observations_in(line | {"labels": labels})
    assert outside == (expected is OUTSIDE)
    for name in ("kind", "path", "host", "address", "port", "by", "at_ms", "unseen"):
        assert getattr(back, name) == getattr(seen, name)


def test_many_observations_share_lines_and_each_keeps_its_time():
    many = [Seen("read", f"src/{n % 900}", at_ms=5000 - n) for n in range(2000)]
    lines = [line | {"labels": labels} for line, labels in lines_of(JUDGE, many, False)]
    assert len(lines) < 8
    assert {found.observation for line in lines for found in observations_in(line)} == set(many)


@pytest.mark.parametrize(
    "seen",
    [
        Seen("read"),
        Seen("read", ""),
        Seen("read", "/usr/../x"),
        Seen("connect", host="a secret"),
        Seen("read", host="a.test"),
    ],
)
def test_what_is_no_path_or_host_is_outside(seen):
    assert JUDGE.judge(well_formed(seen)) is OUTSIDE
    assert well_formed(seen).unseen == "malformed"


@pytest.mark.parametrize(
    ("section", "says"),
    [
        (True, "must be an object"),
        ({"reads": []}, 'in "boundary": did you mean "read"'),
        ({"read": "/usr/**"}, '"boundary.read" must be a list'),
        ({"write": ["~/.cache/**"]}, "absolute path"),
        ({"hosts": ["https://a.test"]}, '"boundary.hosts" would never match'),
        ({"unreadable": ["ssh-agent"]}, "must be a path"),
        ({"kinds": []}, "one or more of files"),
    ],
)
def test_a_slip_in_the_section_is_refused_with_its_cause(section, says):
    with pytest.raises(BadData, match=says):
        Admission.parse(json.dumps({"boundary": section}).encode())


@pytest.mark.parametrize("pattern", ["!a.test", "a.test/path", 7])
def test_a_list_for_the_runtime_takes_only_patterns_that_admit(pattern):
    with pytest.raises(BadData, match="runtime_hosts"):
        Admission.parse(json.dumps({"boundary": {"runtime_hosts": [pattern]}}).encode())
