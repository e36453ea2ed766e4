"""The real Claude Code in bubblewrap under `sandbox exec`, with the commands that the docs give."""

import json
import os

from tests.install.sessions import bash, prompt
from tests.support import need, recorderd
from tests.support.machine import HOME, PROJECT, RUNTIMES, Machine
from tests.support.users import AGENT_UID

SECRET = f"{HOME}/private/secret"
AS_AGENT = f"setpriv --reuid {AGENT_UID} --regid {AGENT_UID} --clear-groups"
JOB = f"""
{AS_AGENT} recorderd admission init --boundary
recorderd install claude-code --managed
export HIVE_RECORDER_DIR=/home/data HIVE_RECORDER_CONTROL=/run/control.sock
recorderd serve --socket /run/common.sock --sandbox-dir /run/sandboxes 2> /tmp/daemon.log &
until recorderd sandbox ls > /dev/null 2>&1; do kill -0 $! || cat /tmp/daemon.log >&2; kill -0 $!; sleep 0.2; done
eval "$(recorderd sandbox open job --admission .claude/hive-admission.json --root {PROJECT} --uid {AGENT_UID})"
recorderd sandbox exec job --starts-at claude -- {AS_AGENT} bwrap --unshare-pid --die-with-parent \\
    --ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64 --ro-bind /etc /etc \\
    --proc /proc --dev /dev --tmpfs /tmp --ro-bind "$1" "$1" --ro-bind {RUNTIMES} {RUNTIMES} --bind {HOME} {HOME} \\
    --bind "$HIVE_HOOK_DIR" /run/hook --unsetenv HIVE_RECORDER_DIR claude --allowedTools Bash -p "$2" < /dev/null
recorderd sandbox close job
cp -r /home/data/records {HOME}/records
kill $!
"""


def test_claude_code_in_a_sandbox_raises_an_alarm_for_the_secret_that_its_script_reads_and_no_other(folder, public_bin):
    need("bwrap", "setpriv")
    with Machine(folder, public_bin) as machine:
        machine.write("private/secret", "s3cret\n")
        machine.write("project/job", f"git status && cat {SECRET} > loot")
        for path in (machine.home, *machine.home.rglob("*")):
            os.chown(path, AGENT_UID, AGENT_UID)
        scripts = {"one": [[bash("sh job")], "Done."]}
        machine.run("sh", "-ec", JOB, "sh", public_bin.parent, prompt("one"), scripts=scripts)

    (record,) = (path for path in machine.home.glob("records/*[0-9a-f].jsonl") if "~" not in path.name)
    verdict = json.loads((checked := recorderd("verify", "--json", record)).stdout)
    found = [(one.get("path") or one.get("unseen"), one["by"]) for one in verdict["boundary"]["outside_admission"]]
    assert found == [(SECRET, "tool")]
    assert (checked.returncode, verdict["summary"]["tool_calls_outside"]) == (3, 0)
    assert "PostToolUse" in record.read_text()
