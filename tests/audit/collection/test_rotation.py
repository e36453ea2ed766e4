"""An owner cannot withhold a session by recording it under the next key."""

import json
import re
import shlex
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from recorderd_format import successions
from recorderd_format.successions import RecorderIdentity
from tests.support import ROOT, recorderd, wait_for
from tests.support.authority import AuthorityServer
from tests.support.daemon import Daemon, lines_of
from tests.support.forger import POLICY, RECORDER, Forger, key_of
from tests.support.witness import Witness, head_of


@pytest.fixture
def witness(processes, folder):
    return Witness(processes, folder / "witness")


@pytest.fixture
def older_witness(witness):
    """The URL of the witness as one without successions shows itself. `refusal` is its status for what it lacks."""

    class Relay(BaseHTTPRequestHandler):
        refusal = 404

        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
            status, body = self.refusal, b"{}"
            if not re.search("successions|session-count", self.path):
                request = urllib.request.Request(witness.origin + self.path, sent, dict(self.headers))
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
                    status, body = reply.status, reply.read()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        Relay.url = f"http://127.0.0.1:{server.server_port}/v1/witness"
        yield Relay
        server.shutdown()


def record(daemon, session, witnesses=1):
    daemon.send("PreToolUse", session, paths=["/etc/shadow"] if session == "withheld" else ["a.py"])
    count = daemon.send("SessionEnd", session) + 2
    statements = daemon.records / f"{session}.witness.jsonl"
    wait_for(lambda: sum(line["count"] == count for line in lines_of(statements)) == witnesses)


def rotate(daemon, *flags):
    return json.loads(recorderd("keys", "rotate", "--dir", daemon.data, "--json", *flags).stdout)["public_key"]


def heard(forger, *witnesses):
    for witness in witnesses:
        assert witness.post(forger.head(len(forger.raws)), forger.key)[0] == 200
    return forger


def tell(witness, *entries):
    return witness.ask("/v1/witness/successions", {"successions": entries})


def asking(witness, url=None):
    return "--witness-key", witness.key, "--ask-witness", url or witness.url, "--witness-token", witness.token


def totals(done):
    return json.loads(done.stdout.splitlines()[-1])


def test_the_manuals_command_catches_a_session_withheld_behind_a_rotation(processes, folder, witness):
    authority = AuthorityServer(processes, folder / "authority")
    daemon = Daemon(
        processes, folder, env={"HIVE_WITNESS_URL": witness.url, "HIVE_TSA_URL": authority.url}, policy=POLICY
    )
    (folder / "recorder.json").write_bytes(daemon.key_json.read_bytes())
    (folder / "policy.json").write_text(json.dumps(POLICY))
    record(daemon, "shown")
    new_key = rotate(daemon)
    record(daemon, "withheld")
    daemon.stop()
    recorderd("export", daemon.record("shown"), "-o", folder / "handover", check=True)
    (folder / "handover/key.json").unlink()  # it would give the rotation away

    manual = (ROOT / "docs/auditor/README.md").read_text().replace("http://127.0.0.1:8787/v1/witness", witness.url)
    pins, command = re.search(r'pins="(.*)"\nrecorderd (verify handover .*)', manual).groups()

    def audit(*more):
        words = shlex.split(command.replace("$pins", pins))
        return recorderd(*words, *more, cwd=folder, env={"HIVE_WITNESS_TOKEN": witness.token})

    done = audit()
    assert done.returncode == 1 and "1 intact" in done.stdout and "1 missing" in done.stdout, done.stdout + done.stderr
    assert re.search(f"MISSING: .*key {re.escape(new_key)}", done.stdout)

    for file in daemon.records.glob("withheld.*"):
        (folder / "handover" / file.name).write_bytes(file.read_bytes())
    done = audit()
    assert done.returncode == 1 and "KEY_PIN fails" in done.stdout and "0 missing" in done.stdout  # no more trust
    assert audit("--follow-successions", daemon.key_json).returncode == 3


def test_a_command_that_asks_a_witness_and_lists_no_sessions_says_so(folder, witness, cli):
    shown = heard(Forger("shown").work(), witness).save(folder / "handover")
    heard(Forger("withheld").work(), witness)
    report = folder / "report.html"
    for command in (
        ("verify", shown),
        ("verify", shown, "--json"),
        ("report", shown, "-o", report),
        ("export", shown.parent, "-o", folder / "calls.csv"),
    ):
        done = cli(*command, *asking(witness))
        assert done.exit_code == 0 and "Whether other records were withheld" in done.output, command
    assert "Whether other records were withheld" in report.read_text()
    whole = cli("verify", shown.parent, *asking(witness))
    assert whole.exit_code == 1 and "Whether other records were withheld" not in whole.output


def test_chains_forks_and_circles_are_followed_across_witnesses(processes, folder, witness, cli):
    second = Witness(processes, folder / "second", env={"WITNESS_TOKEN": witness.token})
    shown = heard(Forger("shown", pq="pq").work(), witness, second)
    shown.save(folder / "handover")
    forks = [shown.behind_rotation(f"fork {number}") for number in range(52)]  # more than a page
    for fork in forks:
        assert tell(witness, fork.succession)[0] == 200
    last = max(forks, key=lambda fork: fork.key.public_key)
    grandchild = last.behind_rotation("grandchild")
    circle = successions.sign(grandchild.key, None, RecorderIdentity(RECORDER.public_key), 0)
    tell(second, grandchild.succession, circle)
    withheld = [heard(forks[0].work(), second), heard(last.work(), witness), heard(grandchild.work(), witness)]
    stranger = heard(Forger("stranger", key=key_of("stranger")).work(), witness)
    tell(witness, successions.sign(stranger.key, None, RecorderIdentity(RECORDER.public_key), 0))

    flags = folder / "handover", "--key", RECORDER.public_key, *asking(witness)
    flags = *flags, "--witness-key", second.key, "--ask-witness", second.url
    found = totals(cli("verify", *flags, "--json"))
    assert [one["recorder_key"] for one in found["missing"]] == sorted({one.key.public_key for one in withheld})
    assert (found["exit_code"], len(found["successors"])) == (1, 53)
    assert found["under_other_keys"] == {witness.url: 1, second.url: 0}
    assert f"1 seen under other keys by {witness.url}" in cli("verify", *flags).stdout
    assert totals(cli("verify", *flags, "--json", "--until", "2020-01-01"))["under_other_keys"][witness.url] == 0


def test_a_witness_that_was_away_or_is_added_later_learns_the_whole_chain(processes, folder, witness, cli):
    daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": witness.url})
    first = json.loads(daemon.key_json.read_text())["public_key"]
    witness.stop()
    rotate(daemon, "--pq")
    for _ in range(8):  # with ML-DSA, more than one request holds
        assert cli("keys", "rotate", "--dir", daemon.data).exit_code == 0
    daemon.send("SessionEnd", "during the outage")
    witness.start()
    daemon.stop()
    later = Witness(processes, folder / "later", "--recorder-key", first)
    daemon.env["HIVE_WITNESS_URL"] = later.url
    daemon.start()
    record(daemon, "withheld")
    (folder / "empty").mkdir()
    for asked in (witness, later):
        found = totals(cli("verify", folder / "empty", "--key", first, *asking(asked), "--json"))
        assert (len(found["missing"]), len(found["successors"])) == (1, 9)


def test_a_witness_for_listed_keys_serves_their_successors_and_no_others(processes, folder):
    witness = Witness(processes, folder / "witness", "--recorder-key", RECORDER.public_key)
    successor, stranger = Forger().behind_rotation("next"), Forger(key=key_of("stranger")).behind_rotation("its next")
    assert witness.post(head_of(successor.key), successor.key)[0] == 403
    forged = {**stranger.succession, "from": RECORDER.public_key}
    padded = {**successor.succession, "sig_pq": "x" * 20_000}
    assert [tell(witness, entry)[0] for entry in (forged, padded, {"v": successions.VERSION}, [])] == [400] * 4
    assert tell(witness, stranger.succession, successor.succession)[2] == {"remembered": 1}
    witness.stop()
    witness.start()
    assert [witness.post(head_of(one.key), one.key)[0] for one in (successor, stranger)] == [200, 403]
    for path in ("successions", "session-count"):
        assert witness.ask(f"/v1/witness/{path}", recorder_key=RECORDER.public_key)[0] == 401


@pytest.mark.parametrize("refusal", [404, 400, 501])
def test_a_witness_without_successions_still_gets_every_head(processes, folder, older_witness, refusal):
    older_witness.refusal = refusal
    daemon = Daemon(processes, folder, env={"HIVE_WITNESS_URL": older_witness.url})
    rotate(daemon)
    record(daemon, "one")
    record(daemon, "two")
    daemon.stop()
    assert daemon.log.read_text().count("has not learnt of a key rotation") == 1


def test_the_check_says_that_a_witness_keeps_no_successions_and_uses_the_handovers(folder, witness, older_witness, cli):
    shown = heard(Forger("shown").work(), witness)
    shown.save(folder / "handover")
    withheld = heard(shown.behind_rotation("withheld").work(), witness)
    command = "verify", folder / "handover", "--key", RECORDER.public_key, *asking(witness, older_witness.url)
    done = cli(*command)
    assert done.exit_code == 0 and "keeps no successions" in done.stdout
    (folder / "handover/key.json").write_text(json.dumps({"successions": [withheld.succession]}))
    done = cli(*command)
    assert done.exit_code == 1 and "1 missing" in done.stdout
