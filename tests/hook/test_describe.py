import pytest
from hypothesis import given
from hypothesis import strategies as st

from recorderd_format import limits
from recorderd_format.fingerprint import Fingerprinter
from recorderd_hook.describe import describe
from tests.hook.support import KEY, MARKER, TEXT, VALUES, accepted, call

FINGERPRINT = Fingerprinter(KEY)
FIELDS = (
    "session_id hook_event_name cwd project_dir prompt_id permission_mode model source reason agent_id agent_type "
    "tool_name tool_input tool_use_id mcp_server tool_response error prompt duration_ms is_interrupt"
).split()


def described(name, **fields):
    return accepted(describe({"session_id": "s", "hook_event_name": name, **fields}, FINGERPRINT, "/p"))


def test_a_failed_call_has_every_field_of_the_format():
    message = described(
        "PostToolUseFailure",
        cwd="/p",
        prompt_id="p1",
        permission_mode="default",
        model="m",
        agent_id="a1",
        agent_type="general-purpose",
        tool_name="mcp__demo__fail",
        tool_use_id="t1",
        mcp_server={"name": "demo", "source": "dynamic"},
        tool_input={"b": 1, "a": "é"},
        error=None,
        is_interrupt=False,
        duration_ms=4,
    )
    assert message == {
        "session_id": "s",
        "root": "/p",
        "desc": {
            "event": "PostToolUseFailure",
            "prompt_id": "p1",
            "permission_mode": "default",
            "model": "m",
            "agent": {"id": "a1", "type": "general-purpose"},
            "tool": {"name": "mcp__demo__fail", "use_id": "t1", "mcp_server": "demo"},
            "duration_ms": 4,
            "interrupted": False,
            "fp_cwd": FINGERPRINT("/p")[0],
            "fp": {"input": FINGERPRINT({"a": "é", "b": 1})[0], "error": FINGERPRINT(None)[0]},
            "bytes": {"input": 16, "error": 4},
        },
    }


@pytest.mark.parametrize(
    ("name", "fingerprints", "copied"),
    [
        ("SessionStart", [], ["source"]),
        ("UserPromptSubmit", ["prompt"], []),
        ("PreToolUse", ["input"], ["tool"]),
        ("PostToolUse", ["input", "response"], ["tool"]),
        ("Stop", ["last_message"], []),
        ("SubagentStop", ["last_message"], []),
        ("SessionEnd", [], ["reason"]),
        ("PermissionDenied", ["event_fields"], []),
    ],
)
def test_each_event_has_its_own_fields_and_no_others(name, fingerprints, copied):
    fields = "source reason prompt tool_name tool_input tool_response error last_assistant_message".split()
    message = described(name, **dict.fromkeys(fields, "x"))
    assert list(message["desc"].pop("fp", ())) == list(message["desc"].pop("bytes", ())) == fingerprints
    assert list(message["desc"]) == ["event", *copied]
    assert "partial" not in message  # not even for the missing call id


def test_another_events_fingerprint_is_of_its_payload_less_the_envelope():
    message = described("CwdChanged", cwd="/p", transcript_path="/t", prompt_id="p", project_dir="/p", new_cwd="/q")
    assert message["desc"]["fp"] == {"event_fields": FINGERPRINT({"new_cwd": "/q"})[0]}


@pytest.mark.parametrize(
    "wrong",
    [
        {"hook_event_name": "Seal"},
        {"session_id": None},
        {"tool_name": None},
        {"tool_name": "the secret is in this name"},
        {"tool_use_id": 7},
        {"model": "secret" * 100},
        {"duration_ms": -1},
        {"is_interrupt": "secret"},
    ],
)
def test_what_cannot_be_recorded_is_left_out_and_marked(wrong):
    message = described("PreToolUse", **{"tool_name": "Read", **wrong})
    assert message["partial"]
    assert "secret" not in str(message)


def test_without_a_key_a_call_still_says_what_it_touches():
    event = {"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "Read", "tool_input": {"path": "/a"}}
    assert describe(event, None, "/p") == {
        "session_id": "s",
        "root": "/p",
        "desc": {"event": "PreToolUse", "tool": {"name": "Read"}},
        "touched": {"hosts": [], "paths": ["/a"]},
        "partial": True,
    }


def test_session_ids_that_cannot_be_sent_stay_apart():
    odd = ["\ud800", "\ud801", "x" * 9000, "x" * 9001]
    assert len({described("Stop", session_id=session)["session_id"] for session in odd}) == len(odd)


def test_the_largest_of_everything_still_fits_in_a_message():
    names = dict.fromkeys(
        "prompt_id permission_mode model agent_id agent_type tool_name tool_use_id".split(), "🎉" * 256
    )
    given = {"paths": [f"{n}/" + '"🎉/' * 300 for n in range(2000)], "hosts": [f"{'a' * 60}.{n}x" for n in range(2000)]}
    assert described("PreToolUse", session_id="🎉" * limits.SESSION_ID_CHARS, tool_input=given, **names)["partial"]


def test_datasets_are_read_from_their_fields_and_text_in_one_is_replaced():
    given = {"dataset": "sales.eu", "query": {"feedId": 7}, "datasets": ["a/b", "a secret"], "product": "db://u:pw@h"}
    assert call("mcp__x__y", given)["touched"]["datasets"] == [MARKER, "7", "a/b", "sales.eu"]


@given(
    st.sampled_from(["PreToolUse", "PostToolUse", "SessionStart", "Other"]),
    st.dictionaries(st.sampled_from(FIELDS), VALUES, max_size=6),
)
def test_the_daemon_accepts_the_description_of_any_event(name, fields):
    assert described(name, **fields)["desc"]["event"]


@given(
    st.sampled_from(["Glob", "apply_patch", "web_fetch", "Bash"]),
    st.dictionaries(
        st.sampled_from(["path", "url", "host", "dataset", "command", "pattern", "prompt"]),
        st.builds(str.__add__, st.sampled_from(["", "~", "http://", "file://", "ssh ", "curl $'"]), TEXT) | VALUES,
    ),
)
def test_the_daemon_accepts_what_any_input_touches(tool, given):
    assert "touched" in call(tool, given)
