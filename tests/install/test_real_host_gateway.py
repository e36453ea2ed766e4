"""The real Claude Code in a sandbox of `gateway serve`."""

import json
import shlex
from pathlib import Path

from recorderd import materialize, read_events
from tests.install import sessions
from tests.install.sessions import bash, claude
from tests.support import recorderd
from tests.support.daemon import lines_of

# With a port on which nothing listens, only the socket can carry the calls.
IN_A_SANDBOX = f"""
set -e
recorderd install claude >&2
recorderd serve >&2 &
recorderd gateway serve --socket /tmp/gateway.sock --upstream anthropic="$ANTHROPIC_BASE_URL" >&2 &
until recorderd health >/dev/null 2>&1; do sleep 0.1; done
recorderd sandbox open job --journal --root "$PWD" | sed s/:8789/:9/ >/tmp/job.env
(set -a; . /tmp/job.env; ANTHROPIC_UNIX_SOCKET=/tmp/gateway.sock {shlex.join(claude("one"))} >&2)
recorderd sandbox close job --json
kill $(jobs -p); wait
"""
STEPS = [[bash("echo in-a-sandbox")], [bash("echo no; false")], [("Glob", {"pattern": "*.txt"})], "Done."]


def test_the_owner_reveals_a_sandboxed_agent_s_command_from_the_gateway_s_journal(machine):
    done = machine.run("bash", "-c", IN_A_SANDBOX, scripts={"one": STEPS})

    closed = json.loads(done.stdout.replace(sessions.HOME, str(machine.home)))
    record, folder = closed["records"][0]["file"], closed["gateway_journal"]
    [journal] = Path(folder).glob("*.jsonl")
    calls = [event["seq"] for event in read_events(journal) if event["type"] == "model_call"]
    assert [materialize(journal, seq).state.body() for seq in calls] == [each["body"] for each in done.received] != []
    checked = recorderd("verify", record)
    assert checked.returncode == 0 and "Sensor gateway: model calls\n" in checked.stdout, checked.stdout
    [seq, _, _] = [line["seq"] for line in lines_of(Path(record)) if line["event"] == "PreToolUse"]
    revealed = recorderd("reveal", record, "--seq", seq, "--journal", folder)
    assert revealed.returncode == 0 and "echo in-a-sandbox" in revealed.stdout, revealed.stderr

    def proven(path):
        steps = json.loads(recorderd("show", path, "--journal", folder, "--json").stdout)["steps"]
        return [(v["field"], v["value"]) for step in steps for v in step.get("values", ()) if v["proof"] == "proven"]

    values, boundary = proven(record), closed["records"][-1]["file"]
    assert {("prompt", sessions.prompt("one")), ("error", "Exit code 1\nno"), ("last_message", "Done.")} <= {
        each for each in values if isinstance(each[1], str)
    }
    assert [value["stdout"] for field, value in values if field == "response"] == ["in-a-sandbox"]
    assert ("response", "sub/notes.txt") in proven(boundary)
    glob = max(line["seq"] for line in lines_of(Path(record)) if line["event"] == "PostToolUse")
    assert (
        Path(boundary).stem
        in recorderd("reveal", record, "--seq", glob, "--field", "response", "--journal", folder).stdout
    )

    def vouched():
        return json.loads(recorderd("journal", "trace", journal, "--verify", "--record", record, "--json").stdout)

    assert vouched()["ok"] and vouched()["record"]["vouched"] == len(read_events(journal))
    report = ("report", record, "--journal", folder, "-o", machine.home / "report.html")
    assert recorderd(*report).returncode == 0
    assert report[-1].read_text().count(">not vouched for</span>") == 1  # in the legend
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-1]))
    assert not vouched()["ok"]
    assert "does not match the boundary record" in recorderd(*report).stderr + report[-1].read_text()
