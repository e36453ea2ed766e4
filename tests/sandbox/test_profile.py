import pytest

from recorderd_boundary.profile import observed
from recorderd_format.errors import BadData

ALLOW, ERRNO, NOTIFY = "SCMP_ACT_ALLOW", "SCMP_ACT_ERRNO", "SCMP_ACT_NOTIFY"


def rules_for(name, *rules, default=ERRNO):
    merged = observed({"defaultAction": default, "syscalls": list(rules)}, "/s", "id")
    assert merged["defaultAction"] == default
    return [{k: v for k, v in rule.items() if k != "names"} for rule in merged["syscalls"] if name in rule["names"]]


def test_only_what_was_allowed_is_notified_and_under_the_same_conditions():
    condition = {"includes": {"caps": ["CAP_SYS_ADMIN"]}, "args": [{"index": 0, "value": 1, "op": "SCMP_CMP_EQ"}]}
    rules = {"names": ["mount", "bpf"], "action": ALLOW, **condition}, {"name": "mount", "action": ERRNO}
    assert rules_for("mount", *rules) == [{"action": NOTIFY, **condition}, {"action": ERRNO}]
    assert rules_for("bpf", *rules) == [{"action": ALLOW, **condition}]
    assert rules_for("openat", *rules) == []


def test_a_profile_that_allows_by_default_is_watched_wherever_it_does_not_refuse():
    refusal = {"names": ["mount"], "action": ERRNO}
    assert rules_for("mount", refusal, default=ALLOW) == [{"action": ERRNO}]
    assert rules_for("socketcall", refusal, default=ALLOW) == [{"action": NOTIFY}]
    assert rules_for("io_uring_setup", refusal, default=ALLOW) == [{"action": ERRNO, "errnoRet": 38}]


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ([], "defaultAction"),
        ({"defaultAction": ERRNO, "syscalls": [{"action": ALLOW}]}, "names"),
        ({"defaultAction": ERRNO, "listenerPath": "/x"}, "listener already"),
        ({"defaultAction": "SCMP_ACT_TRACE"}, "tracer"),
        ({"defaultAction": ALLOW, "syscalls": [{"names": ["open"], "action": ERRNO, "args": [{}]}]}, "on open"),
    ],
)
def test_a_profile_that_cannot_be_merged_is_refused_with_the_cause(profile, cause):
    with pytest.raises(BadData, match=cause):
        observed(profile, "/s", "id")
