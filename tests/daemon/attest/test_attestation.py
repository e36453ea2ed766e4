"""The daemon as the client of witnesses and timestamp authorities."""

import json
import signal
import socket
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import recorderd, wait_for
from tests.support.daemon import Daemon, labels, lines_of, message
from tests.support.processes import free_port


@pytest.fixture
def scripted():
    """Serves `answer(body) -> (status, headers, body)` on loopback."""
    servers = []

    def serve(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                status, headers, body = answer(self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(body)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=[0.01], daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}/v1/witness"

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


def counts(daemon, kind="witness", session="s"):
    return [line["count"] for line in lines_of(daemon.records / f"{session}.{kind}.jsonl")]


def test_heads_go_out_at_the_start_after_each_call_and_seal_and_soon_after_any_line(
    processes, folder, witness, authority
):
    daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": witness.url, "HIVE_TSA_URL": authority.url})
    for event, count in [("SessionStart", 2), ("PreToolUse", 3), ("PostToolUse", 4), ("Stop", 6), ("SessionEnd", 8)]:
        daemon.send(event)
        wait_for(lambda count=count: count in counts(daemon))
        if event in ("SessionStart", "Stop"):
            wait_for(lambda count=count: count in counts(daemon, "timestamps"))
    daemon.stop()
    assert (counts(daemon), counts(daemon, "timestamps")) == ([2, 3, 4, 6, 8], [2, 6, 8])
    assert list((daemon.data / "unvouched").iterdir()) == []
    assert f"{authority.url}; HIVE_TSA_URL=off" in daemon.log.read_text()
    pins = "--key", daemon.key_json, "--witness-key", witness.key, "--ca-file", authority.root_pem
    checked = recorderd("verify", daemon.record(), "--strict", *pins, "--ask-witness", witness.url)
    assert checked.returncode == 0, checked.stdout


def test_stopping_waits_for_what_is_outstanding_and_names_what_is_missing(processes, folder, witness):
    dead = f"http://user:hunter2@127.0.0.1:{free_port()}/v1/witness"
    daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": f"{dead}, {witness.url}"})
    witness.stop()
    daemon.send("PostToolUse")
    daemon.process.terminate()
    witness.start()
    assert daemon.process.wait(30) == 0
    (missing,) = [line for line in daemon.log.read_text().splitlines() if "leaving without" in line]
    assert counts(daemon) == [2]
    assert "s.jsonl" in missing
    assert dead.partition("@")[2] in missing
    assert "hunter2" not in daemon.log.read_text()


def test_a_restarted_daemon_catches_up_unasked(processes, folder, witness, authority):
    daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": witness.url, "HIVE_TSA_URL": authority.url})
    witness.stop(), authority.stop()
    daemon.send("SessionEnd")
    daemon.kill()
    witness.start(), authority.start(), daemon.start()
    wait_for(lambda: counts(daemon) == counts(daemon, "timestamps") == [3])
    wait_for(lambda: not list((daemon.data / "unvouched").iterdir()))


def test_a_hanging_or_lying_witness_delays_nobody_and_nothing_of_its_is_kept(processes, folder, witness, scripted):
    def about_another_head(body):
        return (
            200,
            {},
            json.dumps(witness.ask("/v1/witness", {**json.loads(body), "count": 99, "req_sig": None})[2]).encode(),
        )

    liars = [
        scripted(lambda _: (200, {}, b"junk")),
        scripted(lambda _: (200, {}, b"x" * 10_000_000)),
        scripted(lambda _: (409, {}, b'{"error": "conflict"}')),
        scripted(about_another_head),
    ]
    with socket.create_server(("127.0.0.1", 0)) as hanging:
        urls = [f"http://127.0.0.1:{hanging.getsockname()[1]}/v1/witness", *liars, witness.url]
        daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": ",".join(urls)})
        for _ in range(40):
            daemon.send("PreToolUse")
        wait_for(
            lambda: 41 in counts(daemon) and all(url in daemon.log.read_text().partition("failed")[2] for url in liars)
        )
    assert daemon.all_records() == [daemon.record()]
    assert recorderd("verify", daemon.record(), "--witness-key", witness.key).returncode == 0


def test_the_answer_to_a_call_waits_for_its_statement(processes, folder, witness):
    daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": witness.url, "HIVE_WITNESS_WAIT_MS": 8000})
    witness.process.send_signal(signal.SIGSTOP)
    daemon.send("SessionStart")
    threading.Timer(1.5, witness.process.send_signal, [signal.SIGCONT]).start()  # past the hook's own deadline
    daemon.hook({"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "Read", "tool_input": {}})
    assert 3 in counts(daemon)
    assert not (daemon.hook_dir / "spool.jsonl").exists()


def test_the_wait_ends_when_the_time_is_up(processes, folder):
    dead = f"http://127.0.0.1:{free_port()}/v1/witness"
    daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": dead, "HIVE_WITNESS_WAIT_MS": 200})
    with daemon.connect() as wire:
        assert wire.ask(message("PreToolUse", progress=True)) == {"wait_ms": 200}
        assert wire.answer() == {"ok": True, "seq": 1}


def test_a_record_restored_from_an_old_backup_goes_on_in_a_successor(processes, folder, witness):
    daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": witness.url})
    daemon.send("PreToolUse")
    backup = daemon.record().read_bytes()
    daemon.send("PreToolUse")
    daemon.stop()
    daemon.record().write_bytes(backup)
    daemon.start()
    daemon.send("PreToolUse", tool="Other")
    wait_for(lambda: "differs from what was witnessed" in daemon.log.read_text())
    daemon.send("PreToolUse")
    assert labels(daemon.lines("s~2")[0])["successor"] == "witness"
    wait_for(lambda: counts(daemon, session="s~2") == [2])


def test_hooks_that_connect_together_share_their_syncs(processes, folder):
    port = free_port()
    daemon = Daemon(processes, folder, "--metrics", port)
    daemon.pause()
    wires = [daemon.connect() for _ in range(50)]
    for wire in wires:
        wire.send(message("Ping"))
    daemon.process.send_signal(signal.SIGCONT)
    for wire in wires:
        with wire:
            assert wire.answer()["ok"]
    assert metrics(port)["sync_seconds_count"] < 5


def metrics(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics") as reply:
        samples = [line.rsplit(" ", 1) for line in reply.read().decode().splitlines() if line.startswith("recorderd_")]
    return {name.removeprefix("recorderd_").partition("{")[0]: float(value) for name, value in samples}


def test_metrics_count_what_happened(processes, folder, witness):
    port = free_port()
    daemon = Daemon(processes, folder, "--metrics", port, policy={}, env={"HIVE_WITNESS_URL": witness.url})
    daemon.send("PreToolUse", late=True, id="a" * 16)
    daemon.ask({"session_id": "s", "lost": 3})
    daemon.ask({})

    wait_for(lambda: metrics(port)["vouch_backlog"] == 0)
    seen = metrics(port)
    expected = {"events": 1, "late_events": 1, "lost_events": 3, "refusals": 1, "calls_outside": 1}
    assert {name: seen[f"{name}_total"] for name in expected} == expected
    assert seen["sync_seconds_count"] == 2
    assert seen["vouch_lag_seconds_count"] >= 1
