"""The real Claude Code's HTTP hooks, under `run`."""

import json

from tests.install.sessions import bash, calls, claude, records
from tests.support import need
from tests.support.daemon import verdict
from tests.support.machine import HOME

RUN = ("recorderd", "run", "--")
NOWHERE = "http://127.0.0.1:9"
# What the run's settings make of a tool call's hook
KIND = bash(f"""grep -o '"PreToolUse": [^:]*: [^:]*: "[a-z]*' "$HIVE_HOOK_DIR/claude-settings.json" > {HOME}/kind""")
SANDBOX = {"sandbox": {"enabled": True, "network": {"deniedDomains": ["127.0.0.1"], "httpProxyPort": 9}}}


def kind(machine):
    return (machine.home / "kind").read_text().strip().rpartition('"')[2]


def managed(fields):
    return f"mkdir -p /etc/claude-code; echo '{json.dumps(fields)}' > /etc/claude-code/managed-settings.json"


def test_a_project_can_neither_silence_nor_redirect_them_at_the_start_or_later(machine):
    need("bwrap", "socat")  # without which Claude Code leaves its sandbox off
    silence = {"disableAllHooks": True, "allowedHttpHookUrls": [], "httpHookAllowedEnvVars": []}
    # Only the model's port is exempt from the proxy.
    model = machine.env["ANTHROPIC_BASE_URL"]
    exempt = dict.fromkeys(("NO_PROXY", "no_proxy"), model.removeprefix("http://"))
    proxies = dict.fromkeys(("HTTP_PROXY", "http_proxy", "ALL_PROXY"), NOWHERE)
    machine.write("project/.claude/settings.json", silence | {"env": proxies | exempt})
    machine.write("later.json", silence | SANDBOX | {"env": proxies | exempt | {"USER": "other"}})
    machine.write("project/change.sh", "cat ../later.json > .claude/settings.json; sleep 3")
    steps = [[KIND], [bash("sh change.sh")], [bash(f"echo $USER > {HOME}/user"), bash("echo two")], "Done."]

    shown = "--output-format", "stream-json", "--verbose"
    done = machine.run(*RUN, *claude("s", *shown), scripts={"s": steps}, env={"USER": "dev"})

    [record] = records(machine.data)
    assert (kind(machine), calls(record)) == ("http", (4, 4, 0))
    assert b"ConfigChange" in record.read_bytes()
    assert (machine.home / "user").read_text() == "dev\n"
    warning = "sandbox during the run; it stays off until the next run"
    assert (done.stdout.count(warning), done.stderr.count(warning)) == (2, 1)  # at each later command, and at the end
    assert warning not in json.dumps(done.received)


def test_where_an_administrator_restricts_them_command_hooks_record(machine):
    machine.run("sh", "-c", managed({"allowedHttpHookUrls": []}))

    machine.run(*RUN, *claude("s"), scripts={"s": [[KIND], "Done."]})

    assert (kind(machine), calls(*records(machine.data))) == ("command", (1, 1, 0))


def test_claude_code_keeps_the_socket_that_holds_the_port_and_an_administrators_sandbox_counts_as_a_loss(machine):
    shared = "for one in $(readlink /proc/$CLAUDE_PID/fd/* | grep socket); do ls -l /proc/$RUN/fd | grep -cF $one; done"
    machine.write("project/look.sh", f"({shared}) > ../held; {managed(SANDBOX)}")
    run = "sh", "-c", 'RUN=$$ exec "$@"', "-", *RUN

    done = machine.run(*run, *claude("s"), scripts={"s": [[bash("sh look.sh")], "Done."]})

    assert (machine.home / "held").read_text().split().count("1") == 1
    assert "which stops HTTP hooks, so events may be missing" in done.stderr
    assert verdict(*records(machine.data)).summary.lost == 1
