"""The socket's user is the agent that we record."""

import contextlib
import http.client
import json
import os
import socket
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from recorderd_format import limits
from tests.support import recorderd, run, second_checker
from tests.support.daemon import Daemon, labels, lines_of, message, verdict
from tests.support.processes import free_port
from tests.support.users import AGENT_UID, RECORDER_UID, STRANGER_UID, as_user, own_folder

PROMPT = "please tell me the launch codes now"
REFUSED = [
    *(message(event) for event in ("RecorderKey", "Admission", "Seal", "seal", "recorderd.Lost", "", "a b", "x" * 65)),
    *(
        message("Stop", desc={name: "x"})
        for name in ("t", "seq", "labels", "scope", "hash", "form", "prompt", "session")
    ),
    *(message("Stop", desc={name: PROMPT}) for name in ("reason", "model", "source", "prompt_id", "fp_cwd")),
    message("Stop", desc={"fp": {"input": "a" * 64 + "\n"}}),
    message("Stop", desc={"fp": {"purpose": "a" * 64}}),
    message("Stop", desc={"bytes": {"input": -1}}),
    message("Stop", desc={"duration_ms": "1"}),
    message("Stop", desc={"agent": {"id": "\ud800"}}),
    message("PreToolUse", tool="x" * 257),
    message("PreToolUse", desc={"tool": {}}),
    message("PreToolUse", touched={"paths": [], "outside": {}}),
    message("PreToolUse", paths=["x" * 4097]),
    message("PreToolUse", hosts=["h"] * 1025),
    message("Stop", labels={"recorderd.late": False}),
    message("Stop", lost=1),
    message("Stop", id="x"),
    message("Stop", ""),
    message("Stop", 7),
    {"session_id": "s"},
    {"session_id": "s", "lost": -1},
    [],
    b"\xff\xfe",
    b'{"session_id": "\xff"}',
    b"[" * 200_000,
    b"x" * (3 * limits.MESSAGE_BYTES),
]


def memory_mib(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def test_what_is_not_exactly_a_message_is_refused_and_none_of_it_is_kept(daemon):
    with daemon.connect() as wire:
        for sent in REFUSED:
            answer = wire.ask(sent)
            assert answer.keys() - {"counted"} == {"ok", "error"}, repr(sent)[:200]
        assert set(daemon.events()) == {"RecorderKey", "recorderd.Lost"}
        assert wire.ask(message("Stop"))["ok"]
    assert "launch" not in daemon.log.read_text() + daemon.record().read_text()


def test_strange_session_ids_get_a_file_each_inside_the_folder(daemon):
    ids = [
        "../x",
        "/etc/x",
        "a/b",
        "a.b",
        "a_b",
        "s",
        "S",
        "s.witness",
        "s.timestamps",
        ".",
        "..",
        "-r",
        "a\0b",
        "a\nb",
    ]
    ids += ["x" * 4096, "x" * 4097, "é", "e\u0301", "s~2", PROMPT, "🎉" * 256]
    for session in ids * 2:
        daemon.send("Ping", session)
    records = daemon.all_records()
    assert len({path.name.lower() for path in records}) == len(list(daemon.records.iterdir())) == len(ids)
    assert len({lines_of(path)[0]["session"] for path in records}) == len(ids)
    assert not list(daemon.data.parent.glob("x*"))
    for path in records:
        assert len(lines_of(path)) == 3
        assert b"launch" not in path.read_bytes() + bytes(path)
        verdict(path)


def test_a_record_belongs_to_the_uid_that_opened_it(processes, folder, public_bin):
    home = own_folder(folder / "recorder", RECORDER_UID)
    daemon = Daemon(processes, home, start=False)
    daemon.command[0] = public_bin / "recorderd"
    daemon.start(**as_user(RECORDER_UID))
    for uid in (AGENT_UID, STRANGER_UID, RECORDER_UID):
        env = {**daemon.hook_env, "HIVE_HOOK_DIR": own_folder(folder / str(uid), uid)}
        for _ in range(2):
            payload = json.dumps({"session_id": "s", "hook_event_name": f"From{uid}"})
            assert run(public_bin / "recorderd-hook", input=payload, env=env, **as_user(uid)).stderr == ""
        daemon.stop()
        daemon.start(**as_user(RECORDER_UID))

    found = {labels(lines[0])["uid"]: lines for lines in map(lines_of, daemon.all_records())}
    for uid, lines in found.items():
        assert [line["event"] for line in lines[1:]] == [f"From{uid}"] * 2
    assert labels(found[AGENT_UID][0]) == {"uid": AGENT_UID, "mode": "service"}
    assert labels(found[STRANGER_UID][0]) == {"uid": STRANGER_UID, "mode": "service", "successor": "owner"}
    assert labels(found[RECORDER_UID][0])["mode"] == "plugin"
    for secret in (daemon.data / "keys/recorder-ed25519.pem", daemon.record()):
        assert "Permission denied" in run("cat", secret, **as_user(AGENT_UID)).stderr


def test_a_daemon_takes_no_policy_from_another_user(processes, folder, public_bin):
    daemon = Daemon(processes, own_folder(folder / "recorder", RECORDER_UID), start=False)
    daemon.command[0] = public_bin / "recorderd"
    daemon.start(**as_user(RECORDER_UID))
    (folder / "policy.json").write_text('{"tools": ["*"]}')
    daemon.send("SessionStart", policy=str(folder / "policy.json"))
    assert daemon.events() == ["RecorderKey", "SessionStart"]


def test_a_record_made_read_only_does_not_block_its_session(processes, folder, public_bin):
    daemon = Daemon(processes, own_folder(folder / "recorder", RECORDER_UID), start=False)
    daemon.command[0] = public_bin / "recorderd"
    daemon.start(**as_user(RECORDER_UID))
    daemon.send("SessionEnd")
    daemon.record().chmod(0o444)
    daemon.send("SessionStart")
    assert labels(daemon.lines("s~2")[0])["follows_count"] == 3


def test_greedy_clients_cost_bounded_memory_and_descriptors(processes, folder):
    daemon = Daemon(processes, folder, start=False)
    daemon.start("prlimit", "--nofile=1024")
    before = memory_mib(daemon.process)
    with contextlib.ExitStack() as held:
        deaf = held.enter_context(daemon.connect())
        deaf.socket.settimeout(1)
        with pytest.raises(TimeoutError):  # it reads no answer, so the daemon stops reading it
            for _ in range(1000):
                deaf.socket.sendall(b"{}\n" * 30_000)
        with daemon.connect() as endless:
            for _ in range(100):
                endless.socket.sendall(b"x" * 2**20)
            assert "at most" in endless.answer()["error"]
        for _ in range(600):
            with contextlib.suppress(ConnectionError):
                held.enter_context(daemon.connect()).socket.sendall(b"x" * 250_000)
        with daemon.connect() as wire:
            for start in range(0, 1500, 100):
                for number in range(start, start + 100):
                    wire.send(message("Ping", f"s{number}"))
                assert all(wire.answer()["ok"] for _ in range(100))
        assert daemon.send("Ping", "s0") == 2
        assert len(os.listdir(f"/proc/{daemon.process.pid}/fd")) < 900
    assert memory_mib(daemon.process) - before < 70


def test_http_has_the_same_checks_and_refuses_web_pages(processes, folder):
    port = free_port()
    daemon = Daemon(processes, folder, env={"HIVE_RECORDERD_PORT": port})

    def post(body, **headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            headers = {"Content-Type": "application/json", **{k.replace("_", "-"): v for k, v in headers.items()}}
            connection.request("POST", "/v1/event", body if isinstance(body, bytes) else json.dumps(body), headers)
            reply = connection.getresponse()
            return reply.status, json.load(reply)

    assert {post(sent)[0] for sent in REFUSED} == {400}
    for page in ({"Origin": "http://a.example"}, {"Content_Type": "text/plain"}, {"Host": "rebound.example"}):
        assert post(message("Stop"), **page)[0] == 403
    assert post(message("Ping", "t", desc={"session": "t"})) == (200, {"ok": True, "seq": 1})
    assert labels(daemon.lines()[0]) == {"mode": "http"}
    with contextlib.ExitStack() as idle:
        for _ in range(2 * limits.HTTP_CONNECTIONS):
            idle.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert post(message("Ping"))[0] == 200
        assert len(os.listdir(f"/proc/{daemon.process.pid}/fd")) < limits.HTTP_CONNECTIONS + 64
    assert "loopback" in recorderd("serve", "--port", port, "--host", "0.0.0.0").stderr


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
junk = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2)
)
words = st.sampled_from(["Read", "a.example", "/etc", "🎉", "\uffff", "a\nb", "é", "\u2028", "", "**"]) | st.text(
    max_size=6
)
identifiers = st.sampled_from(["Read", "Bash", "🎉", "a b", "a/b.c"])
digests = st.binary(min_size=32, max_size=32).map(bytes.hex)
events = st.sampled_from(["PreToolUse"] * 4 + ["PostToolUse", "Stop", "SessionEnd", "SessionStart", "Seal", "Other"])
descriptions = st.fixed_dictionaries(
    {"event": events},
    optional={
        "tool": st.fixed_dictionaries({"name": identifiers}, optional={"use_id": identifiers}),
        "model": identifiers,
        "duration_ms": st.floats(0, 1e15) | st.integers(0, 2**53),
        "fp": st.fixed_dictionaries({"input": digests}),
    },
)
messages = st.fixed_dictionaries(
    {"session_id": st.sampled_from(["a", "A", "a~2", "../b", "🎉"]), "desc": descriptions},
    optional={
        "touched": st.dictionaries(st.sampled_from(["paths", "hosts", "datasets"]), st.lists(words, max_size=3)),
        "id": st.sampled_from(["1" * 16, "2" * 16]),
        "late": st.booleans(),
        "partial": st.booleans(),
    },
)


@pytest.mark.interop
def test_whatever_arrives_the_daemon_lives_and_both_checkers_pass_every_record(processes, folder):
    daemon = Daemon(
        processes, folder, policy={"tools": ["R*"], "paths": ["**"], "hosts": ["*.example"], "datasets": ["?"]}
    )

    class Client(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.wire, self.unanswered = daemon.connect(), 0

        def _send(self, sent):
            self.wire.send(sent)
            self.unanswered += 1

        @rule(batch=st.lists(messages, min_size=1, max_size=4))
        def send(self, batch):
            for sent in batch:
                self._send(sent)

        @rule(sent=messages, name=st.sampled_from(["tool", "model", "duration_ms", "labels"]), value=junk | words)
        def send_with_junk_in_desc(self, sent, name, value):
            self._send({**sent, "desc": {**sent["desc"], name: value}})

        @rule(sent=messages, name=st.sampled_from(["session_id", "desc", "touched", "lost", "policy", "x"]), value=junk)
        def send_with_junk(self, sent, name, value):
            self._send({**sent, name: value})

        @rule(data=st.binary(max_size=20))
        def send_bytes(self, data):
            self._send(b"{" + data.replace(b"\n", b""))

        @rule()
        def read_answers(self):
            for _ in range(self.unanswered):
                assert "retry" not in self.wire.answer()
            self.unanswered = 0

        @rule(half=st.booleans())
        def hang_up(self, half):
            if half:
                self.wire.socket.sendall(b'{"session_id": "a", "de')
            self.wire.close()
            self.wire, self.unanswered = daemon.connect(), 0

        def teardown(self):
            self.wire.close()

    run_state_machine_as_test(Client, settings=settings(max_examples=80, stateful_step_count=25))
    daemon.stop()
    assert "Traceback" not in daemon.log.read_text()
    assert sum(len(lines_of(path)) for path in daemon.all_records()) > 50
    for path in daemon.all_records():
        assert second_checker("verify", path).returncode == verdict(path).exit_code
