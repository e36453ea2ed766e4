"""Snapshots, `diff` and `blame` on the real runtimes."""

import json

import pytest

from tests.install.sessions import bash, codex, exec_command, gemini, prompt, run_shell_command
from tests.support.machine import HOME, PROJECT, Machine

COMMIT = "git add -A && git -c user.name=A -c user.email=a@example.com commit -qm work"


def changed_lines(patch):
    return [line for line in patch.split("\n") if line[:1] in ("+", "-") and line[:3] not in ("+++", "---")]


def test_an_observed_claude_code_session_has_its_diff_and_its_commit_and_raises_no_alarm(folder):
    session, readme = "11111111-1111-4111-8111-111111111111", f"{PROJECT}/README.md"
    claude = "recorderd", "run", "--journal", "--", "claude", "--allowedTools", "Bash,Edit", "-p"
    edit = ("Edit", {"file_path": readme, "old_string": "world", "new_string": "tool"})
    first = [[("Read", {"file_path": readme})], [edit], [bash("echo shell > made.txt; echo A=hush-42 > .env")], "Done."]
    with Machine(folder) as machine:
        machine.run("recorderd", "admission", "init", "--boundary")
        machine.run("cp", "-r", PROJECT, f"{HOME}/start")
        machine.run(*claude, prompt("one"), "--session-id", session, scripts={"one": first})
        machine.run("sh", "-c", "echo user >> README.md")
        second = [[bash(f"echo again >> README.md && {COMMIT}")], "Done."]
        machine.run(*claude, prompt("two"), "--resume", session, scripts={"two": second})

        diff = machine.run("recorderd", "diff", session[:8])
        assert (changed_lines(diff.stdout), diff.stderr) == (["-hello world", "+hello tool", "+again", "+shell"], "")
        machine.write("patch", diff.stdout)
        machine.run("git", "apply", "../patch", cwd=f"{HOME}/start")
        blamed = json.loads(machine.run("recorderd", "blame", "HEAD", "--json", "-o", "../link.json").stdout)
        (origin,) = blamed["origins"]
        assert (origin["link"], origin["session"], origin["tool"]) == ("made", session, "Bash")
        call = machine.run("recorderd", "diff", session, "--call", origin["call"]).stdout
        assert changed_lines(call) == ["+again"]
        checked = machine.run("recorderd", "reveal", origin["record"], "--check", "../link.json", "--commit", "HEAD")
        assert f"the call {origin['call']} made the commit {blamed['commit']}" in checked.stdout
        for record in machine.data.glob("records/boundary*[0-9a-f].jsonl"):
            verdict = json.loads(machine.run("recorderd", "verify", "--json", record.name[:-6], status=None).stdout)
            assert [seen for seen in verdict["boundary"]["outside_admission"] if seen.get("path") != ".env"] == []
    assert (machine.home / "start/README.md").read_text() == "# demo\nhello tool\nagain\n"


@pytest.mark.parametrize("runtime", ["codex", "gemini"])
def test_the_other_runtimes_commands_are_in_the_diff_and_their_commits_are_found(folder, runtime):
    script = f"echo shell > made.txt && {COMMIT}"
    command, call = {"codex": (codex, exec_command), "gemini": (gemini, run_shell_command)}[runtime]
    with Machine(folder) as machine:
        if runtime == "gemini":
            machine.run("recorderd", "install", runtime)
        machine.run("recorderd", "run", "--journal", "--", *command("one"), scripts={"one": [[call(script)], "Done."]})
        (origin,) = json.loads(machine.run("recorderd", "blame", "HEAD", "--json").stdout)["origins"]
        patch = machine.run("recorderd", "diff", origin["session"], "--call", origin["line"]).stdout
    assert (origin["link"], changed_lines(patch)) == ("made", ["+shell"])
