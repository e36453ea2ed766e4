"""`recorderd events`: every line arrives, whatever stops in between."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from recorderd.audit.packs.layout import write_pack
from recorderd.fleet.feed.cursor import open_cursor
from recorderd.fleet.feed.feed import Feed
from recorderd.fleet.feed.json_lines import JsonSink
from recorderd_format import key_json, names
from recorderd_format.errors import RecorderdError
from recorderd_format.successions import RecorderIdentity
from tests.audit.support import HOSTILE, SECRET, observed_day, tamper
from tests.support import RECORDERD, recorderd, run, wait_for
from tests.support.daemon import Daemon, lines_of
from tests.support.forger import POLICY, RECORDER, BoundaryForger, Forger
from tests.support.minio import Minio
from tests.support.users import STRANGER_UID, as_user


@pytest.fixture
def records(folder):
    (folder / "records").mkdir()
    return folder / "records"


@pytest.fixture
def feed(folder, records):
    """One run with a cursor, in this process. Returns the events, and leaves the warnings in `feed.problems`."""

    def once(*archives):
        once.problems = []
        with open_cursor(folder / "cursor", "JSON") as cursor, (folder / "out").open("wb") as out:
            sink = JsonSink(out.fileno(), confirm=False)
            Feed([str(source) for source in (records, *archives)], cursor, sink, once.problems.append).sweep()
        return lines_of(folder / "out")

    return once


def places(events):
    return [(event["session"], event["seq"]) for event in events]


def archive(record, destination, name):
    destination.mkdir(exist_ok=True)
    with (destination / f"{name}.zip").open("wb") as file:
        write_pack(file, [(record.name, record)])
    record.unlink()


def test_each_line_is_one_event_with_its_sessions_labels_and_whether_it_was_outside(records, feed):
    policy = {**POLICY, "labels": {"tenant": HOSTILE}}
    own = Forger("a", policy=policy).call("Curl", hosts=["evil.test"]).call().close().witnessed().save(records)
    session, events = observed_day(records), feed()
    files = own, records / "boundary~of-b1.jsonl", session
    assert [event["id"] for event in events] == [line["hash"] for file in files for line in lines_of(file)]
    assert {(event["labels"]["tenant"], event["recorder"]) for event in events[:8]} == {(HOSTILE, RECORDER.key_id)}
    called, *observed = (event for event in events if event["outside"])
    assert (called["seq"], called["tool"], called["outside_what"]["hosts"]) == (2, "Curl", ["evil.test"])
    assert [seen.get("path") or seen["host"] for one in observed for seen in one["observations"]] == [
        SECRET,
        "evil.test",
    ]
    assert not any(event["failure"] for event in events) and feed() == []


def test_a_torn_line_waits_and_lines_that_a_crash_took_back_do_not_hide_their_replacements(records, feed):
    before = Forger("a").call()
    after = before.rebuilt(list.pop).add(names.TORN_TAIL, labels={names.LOST: 2})
    whole = (record := before.save(records)).read_bytes()
    record.write_bytes(whole[:-30])
    assert places(feed()) == [("a", 0), ("a", 1), ("a", 2)]
    record.write_bytes(whole)
    assert places(feed()) == [("a", 3)]
    after.save(records)
    again = feed()
    assert [event["id"] for event in again] == [line["hash"] for line in lines_of(record)] and again[3]["lost"] == 2
    record.write_bytes(b"\xef\xbb\xbf" + b"".join(after.close().raws).replace(b"\n", b"\r\n\r\n"))
    assert places(feed()) == [("a", 4), ("a", 5)]


def test_a_changed_or_unreadable_line_is_marked_and_gets_an_id_of_its_own(records, feed):
    honest = Forger("a").call().close()
    tamper(record := honest.save(records))
    record.write_bytes(record.read_bytes() + b"a secret\n")
    (records / "notes.jsonl").write_text("a secret\n")
    events = feed()
    assert [event["failure"] and event["failure"]["gate"] for event in events][:2] == [None, "ENTRY_HASH"]
    assert (len(events), events[6]["event"], events[6]["failure"]["gate"]) == (7, None, "FORMAT")
    assert events[1]["id"] != honest.line(1)["hash"] and "a secret" not in json.dumps(events)
    assert [problem.split()[0] for problem in feed.problems] == [str(records / "notes.jsonl")]


def test_records_that_were_archived_and_removed_meanwhile_are_read_there_and_once(records, feed, folder):
    begun, resumed, packs = Forger("begun").call(), Forger("resumed").close(), folder / "archive"
    begun.save(records), resumed.save(records)
    assert len(feed()) == 8
    archive(begun.close().save(records), packs, "1")
    archive(Forger("unseen").close().save(records), packs, "2")
    archive(resumed.save(records), packs, "3")
    resumed.add(names.SESSION_START).save(records)
    assert places(feed(packs)) == [("resumed", 4), ("begun", 4), ("begun", 5), *(("unseen", n) for n in range(4))]
    assert feed.problems == [] and feed(packs) == []

    (records / "resumed.jsonl").unlink()
    assert feed(packs) == [] and "resumed.jsonl is gone, and was read only to line 4" in feed.problems[0]


def test_a_hosts_part_of_an_archive_is_followed_when_its_key_is_rotated(records, feed, folder):
    old = Forger("old").close()
    new, packs = old.behind_rotation("new").close(), folder / "archive"
    packs.mkdir(), (folder / "keys").mkdir()
    (folder / "keys/key.json").write_bytes(key_json.encode(RecorderIdentity(new.key.public_key), [new.succession]))
    for forger in (old, new, old.behind_rotation("another host's").close()):
        archive(forger.save(records), packs / forger.key.key_id, "1")
    assert {session for session, _ in places(feed(packs / old.key.key_id))} == {"old", "new"}


def test_the_cursor_moves_only_past_what_the_reader_took(records, folder, processes):
    Forger("a").work().save(records)
    command = "events", records, "--cursor", folder / "cursor"
    stalled = processes.start(RECORDERD, *command, stdout=subprocess.PIPE)
    os.read(stalled.stdout.fileno(), 10)
    with pytest.raises(RecorderdError, match="another `recorderd events` is using"), open_cursor(command[-1], "JSON"):
        pass
    stalled.stdout.close()
    assert stalled.wait(60) == 141
    assert len(recorderd(*command, check=True).stdout.splitlines()) == 13
    for file, why in ((folder / "cursor", "cursor of a feed of JSON"), (records / "a.jsonl", "cannot be used as")):
        with pytest.raises(RecorderdError, match=why), open_cursor(file, "spans"):
            pass
    assert len(lines_of(records / "a.jsonl")) == 13


def test_a_reader_follows_a_daemon_through_restarts_of_both_and_reads_nothing_while_idle(folder, processes, public_bin):
    readers = 61011
    daemon = Daemon(processes, folder, "--readers", readers, policy={"tools": ["Read"], "paths": ["**"]})
    (own := folder / "reader").mkdir()
    shutil.chown(own, STRANGER_UID)
    out, command = folder / "events", (public_bin / "recorderd", "events", daemon.data)

    def follow():
        with out.open("ab") as file:
            options = {"stdout": file, "stderr": file, **as_user(STRANGER_UID, readers)}
            return processes.start(*command, "--follow", "--cursor", own / "cursor", **options)

    def has_all():
        written = {line["hash"] for record in daemon.all_records() for line in lines_of(record)}
        return written == {event["id"] for event in lines_of(out)}

    daemon.send("SessionStart")
    following = follow()
    watch = processes.start(RECORDERD, "sandbox", "watch", "--dir", daemon.data, stderr=subprocess.PIPE, text=True)
    assert "Watching" in watch.stderr.readline()
    wait_for(has_all)
    daemon.restart()
    assert "use `recorderd events --follow" in watch.stderr.read()
    daemon.send("PreToolUse", tool="Bash"), daemon.send("SessionStart", "second")
    wait_for(has_all)
    assert len(lines_of(out)) == len(set(places(lines_of(out))))
    following.kill()
    daemon.send("PreToolUse", "third")
    daemon.kill(), daemon.start()
    following = follow()
    daemon.send("Stop")
    daemon.stop()
    wait_for(has_all)
    assert {place for event in lines_of(out) if event["outside"] for place in places([event])} == {("s", 3)}

    def wakes():
        return [line for line in Path(f"/proc/{following.pid}/status").read_text().splitlines() if "ctxt" in line]

    def slept_through():
        before = wakes()
        threading.Event().wait(1.2)
        return wakes() == before

    wait_for(slept_through)
    following.terminate()
    assert following.wait(60) == 0
    stranger = run(*command, **as_user(STRANGER_UID))
    assert (stranger.returncode, stranger.stdout) == (1, "") and "cannot be read" in stranger.stderr


def test_ls_and_the_feed_go_on_in_a_store_where_a_real_archive_took_the_records(folder, daemon):
    def sessions(*words):
        done = recorderd(*words, env=minio.env, check=True)
        return [(line["session"], line.get("seq")) for line in map(json.loads, done.stdout.splitlines())]

    def close_and_archive(*closing):
        for session in closing:
            daemon.send("SessionEnd", session)
        daemon.restart()
        for file in daemon.records.iterdir():
            os.utime(file, (0, 0))  # or it would count as written to just now
        recorderd("archive", daemon.data, "--to", bucket, "--remove", env=minio.env, check=True)
        assert daemon.all_records() == []

    with Minio() as minio:
        bucket = minio.bucket()
        events = "events", daemon.data, "--cursor", folder / "cursor", "--archive", bucket
        daemon.send("SessionStart", "begun")
        assert sessions(*events) == [("begun", 0), ("begun", 1)]
        close_and_archive("begun")
        assert sessions("ls", bucket, "--json") == [("begun", None)]
        close_and_archive("unseen")
        assert sessions("ls", bucket, "--json") == [("begun", None), ("unseen", None)]
        assert sorted(sessions(*events)) == [("begun", 2), ("begun", 3), ("unseen", 0), ("unseen", 1), ("unseen", 2)]


@contextmanager
def collector():
    """Decodes with OpenTelemetry's own protocol package. It answers with each of its `refusals` first."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.refusals.pop(0) if server.refusals else 200 if self.path == "/v1/traces" else 404
            if status == 200:
                server.spans += [span for one in request.resource_spans for of in one.scope_spans for span in of.spans]
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.refusals, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def attributes(span):
    def plain(value):
        found = getattr(value, value.WhichOneof("value"))
        return [*map(plain, found.values)] if value.HasField("array_value") else found

    return {pair.key: plain(pair.value) for pair in span.attributes}


def test_sessions_and_calls_reach_a_collector_as_spans_although_it_fails_and_the_feed_restarts(
    records, folder, processes
):
    agent = (boundary := BoundaryForger()).begin(policy={**boundary.sessions_policy, "labels": {"team": "a"}})
    agent.add(names.SESSION_START, model="claude-x").call(paths=["\ud800.py"]).ask("Bash", hosts=["evil.test"])
    tokens = dict(zip(names.TOKENS.values(), (10, 5, 100, 1000), strict=True))
    of_call = {names.MODEL: "claude-x", names.PROVIDER: "anthropic", names.SESSION: "s1", **tokens}
    boundary.add(names.MODEL_CALL, labels=of_call, duration_ms=7).saw("read", SECRET, at=agent).save(records)
    agent.save(records)

    with collector() as server:
        command = "events", records, "--cursor", folder / "cursor", "--otlp", server.url
        server.refusals = [401]
        refused = recorderd(*command)
        assert (refused.returncode, server.spans) == (2, []) and "401" in refused.stderr
        assert (recorderd(*command, check=True).stdout, len(server.spans)) == ("", 3)

        agent.answer(failed=True, after_ms=500).ask("Edit").close().save(records)
        server.refusals = [400]
        processes.start(RECORDERD, *command, "--follow", stderr=subprocess.DEVNULL)
        wait_for(lambda: len(server.spans) >= 6)
        agent.add(names.SESSION_START).call().close().save(records)
        wait_for(lambda: len(server.spans) >= 8)
        spans, server.spans = server.spans, []
        recorderd("events", records, "--otlp", server.url, check=True)
        assert sorted(server.spans, key=lambda span: span.span_id) == sorted(spans, key=lambda span: span.span_id)

    chat, seen, read, bash, edit, session, _, later = spans
    assert [span.name for span in spans[:6]] == [
        *("chat claude-x", "boundary.read", "execute_tool Read", "execute_tool Bash", "execute_tool Edit"),
        "invoke_agent",
    ]
    assert len({span.trace_id for span in spans}) == 1 and len({span.span_id for span in spans}) == 8
    assert [span.parent_span_id for span in spans] == [*[session.span_id] * 5, b"", later.span_id, b""]
    assert (chat.kind, bash.kind) == (Span.SPAN_KIND_CLIENT, Span.SPAN_KIND_INTERNAL)
    assert [span.status.code == Status.STATUS_CODE_ERROR for span in (read, bash, edit)] == [False, True, False]
    assert bash.end_time_unix_nano - bash.start_time_unix_nano == 500_000_000
    assert attributes(bash).items() >= {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "Bash",
        "gen_ai.tool.call.id": "call-5",
        "gen_ai.conversation.id": "s1",
        "error.type": "tool_failed",
        "recorderd.outside": True,
        "recorderd.outside_what.hosts": ["evil.test"],
        "recorderd.label.team": "a",
    }.items()  # fmt: skip
    assert attributes(chat)["gen_ai.usage.input_tokens"] == 1110
    assert attributes(seen)["recorderd.observed.path"] == SECRET
    assert attributes(session).items() >= {"gen_ai.provider.name": "anthropic", "recorderd.calls": 3}.items()
    used = {name for span in spans for name in attributes(span) if name.startswith("gen_ai.")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
