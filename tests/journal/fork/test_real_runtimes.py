"""Forks of the real runtimes' sessions."""

import json
import os
import re

import pytest

from tests.install.sessions import bash, exec_command, prompt
from tests.support.daemon import lines_of
from tests.support.machine import HOME, PROJECT, Machine
from tests.support.manual import Walkthrough
from tests.support.users import AGENT_UID

AS_USER = ("setpriv", f"--reuid={AGENT_UID}", f"--regid={AGENT_UID}", "--clear-groups")
FORKS = ".local/share/recorderd/forks"
COMMIT = "git add -A && git -c user.name=A -c user.email=a@example.com commit -qm"
COMMANDS = {
    "claude": ("claude", "--allowedTools", "Bash,Write,Agent", "-p"),
    "codex": ("codex", "exec", "--sandbox", "danger-full-access"),
    "gemini": ("gemini", "--yolo", "-p"),
}
MODELS = {
    "claude": ("claude-opus-5-6", "claude-sonnet-5"),
    "codex": ("gpt-5.5", "gpt-5.4"),
    "gemini": ("gemini-2.5-pro", "gemini-2.5-flash"),
}


def shell(runtime, command):
    return {"claude": bash(command), "codex": exec_command(command)}.get(
        runtime, ("run_shell_command", {"command": command})
    )


def write(runtime, path, text):
    if runtime == "codex":
        return "apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch\n"
    return "Write" if runtime == "claude" else "write_file", {"file_path": path, "content": f"{text}\n"}


def contents(folder, *, git=True):
    paths = (path for path in folder.rglob("*") if path.is_file() and (git or ".git" not in path.parts))
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def transcripts(machine):
    places = (".claude/projects", ".codex/sessions", ".gemini/tmp")
    return {path: path.read_bytes() for place in places for path in (machine.home / place).rglob("*.jsonl")}


def conversation(request):
    """Each block of its messages, without what no model sees."""
    body = request["body"]
    messages = body.get("messages") or body.get("input") or body["contents"]
    found = [message.get("content") or message.get("parts") or [{**message, "id": ""}] for message in messages]
    found = [block for content in found for block in ([{"text": content}] if isinstance(content, str) else content)]
    return [{name: value for name, value in block.items() if name not in ("cache_control", "type")} for block in found]


class User:
    def __init__(self, machine, *prefix):
        self.machine, self.prefix = machine, prefix

    def __call__(self, *words, **options):
        return self.machine.run(*self.prefix, *words, **options)

    def owning_the_home(self):
        for path in (self.machine.home, *self.machine.home.rglob("*")):
            os.chown(path, AGENT_UID, AGENT_UID)
        return self

    def journal(self, *words, **options):
        return json.loads(self("recorderd", "journal", *words, "--json", **options).stdout)

    def resume(self, name, *command, **options):
        return self("recorderd", "journal", "resume", name, "--trust", *command, **options)


@pytest.mark.parametrize("runtime", COMMANDS)
def test_an_ordinary_user_forks_a_session_in_the_middle_and_tries_two_models(folder, public_bin, runtime):
    command, (model, other) = COMMANDS[runtime], MODELS[runtime]
    steps = [
        [write(runtime, f"{PROJECT}/tool.txt", "tool")],
        [shell(runtime, f"echo shell > shell.txt; {COMMIT} early; echo dirty >> README.md; cp -r . ../then")],
        [shell(runtime, f"rm tool.txt; echo late > late.txt; {COMMIT} late")],
        "Done.",
    ]
    with Machine(folder, public_bin) as machine:
        user = User(machine, *AS_USER).owning_the_home()
        if runtime == "gemini":
            user("recorderd", "install", runtime)
        session = "recorderd", "run", "--journal", "--", *command, prompt("one"), "--model", model
        parent = user(*session, scripts={"one": steps}).received
        original, sessions = contents(machine.home / "project"), transcripts(machine)

        listed = user.journal("fork", "last", "--list")
        run, points = listed["run_id"], listed["fork_points"]
        assert [point["prompt"] for point in points] == [prompt("one"), None, None, None]
        arm = user.journal("fork", run[:13], "--at", points[2]["seq"], "--name", "same")
        user.journal("fork", run, "--at", points[2]["seq"], "--name", "other", "--model", other)
        fork = machine.home / FORKS / "same"
        assert contents(fork / "files", git=False) == contents(machine.home / "then", git=False)
        state = "git log --all --format=%s; git status --short --branch"
        assert user.resume("same", "--", "sh", "-c", state).stdout == "early\n## main\n M README.md\n"

        again = [[write(runtime, f"{PROJECT}/arm.txt", "arm")], [shell(runtime, f"rm {PROJECT}/shell.txt")], "Done."]
        first = user.resume("same", "--", *command, scripts={"one": again}).received[0]
        second = user.resume("other", "--", *command, scripts={"one": ["Nothing to do."]}).received[0]
        lineage = user("recorderd", "journal", "lineage", run).stdout
        later = user.resume("same", "--", *command, "And now?").received[0]

    start = runtime == "gemini"  # which lists the project's files anew, in its first block
    prefix = conversation(parent[2])
    assert conversation(first)[start : len(prefix)] == prefix[start:]
    assert conversation(first)[-1] == {"text": "Continue."}
    assert other in second["path"] + str(second["body"].get("model"))
    assert "arm.txt" in str(conversation(later)) and conversation(later)[-1] == {"text": "And now?"}
    assert (fork / "files/arm.txt").read_text() == "arm\n" and not (fork / "files/shell.txt").exists()
    assert (contents(machine.home / "project"), transcripts(machine)) == (original, sessions)
    record = lines_of(machine.data / f"records/{arm['session_id']}.jsonl")
    assert [line["event"] for line in record if "Fork" in line.get("event", "")][:1] == ["JournalFork"]
    assert fork.stat().st_mode & 0o777 == 0o700
    same, swapped = re.split(r"\n    \S+  \[", lineage)[1:]
    assert re.match(rf"same\].*:{model}  from seq {points[2]['seq']}\n +first request differs in: messages\n", same)
    added = re.findall(r"\n {8}message \d+ \(\w+\): (.*)", same)
    assert added[-1] == 'added "Continue."' and ("shell.txt" in str(added) if start else len(added) == 1)
    assert re.match(rf"other\].*:{other}  from seq", swapped) and "Nothing to do." in swapped


def test_the_walk_through_does_what_it_says(folder):
    guide = Walkthrough("docs/researcher/README.md")
    answers = [[bash("sort -o sub/notes.txt sub/notes.txt")], [bash("rm sub/notes.txt")], "I deleted the notes."]
    answers += ["The notes are sorted.", "They are tidy already."]
    with Machine(folder) as machine:
        machine.write("project/CLAUDE.md", "[script:notes]\n")
        machine.write("project/.gitignore", ".env\n")
        machine.write("project/.env", "A=b\n")
        done = machine.run("bash", "-ec", guide.script, scripts={"notes": answers})
    assert guide.check(done.stdout, ellipsis=".+?") == {}


def test_an_observed_arm_of_a_compacted_session_from_installed_hooks_is_judged_as_its_parent_was(folder, public_bin):
    agent = "Agent", {"description": "Look", "prompt": prompt("sub"), "run_in_background": False}
    scripts = {"one": [[agent], "Done."], "sub": [[bash("echo sub > sub.txt")], "Made."]}
    claude, secret = COMMANDS["claude"], f"{HOME}/secret"
    with Machine(folder, public_bin) as machine:
        machine.write("secret", "hush\n")
        user = User(machine, *AS_USER).owning_the_home()
        user("recorderd", "install", "claude-code", "--journal", "--tsa-url", "off")
        user(*claude, prompt("one"), scripts=scripts)
        user(*claude, "/compact", "--continue")
        parent = user(*claude, prompt("two"), "--continue", scripts={"two": [[bash("rm sub.txt")], "Done."]}).received
        user("recorderd", "admission", "init", "--boundary")
        points = user.journal("fork", "last", "--list")["fork_points"]
        assert [point["prompt"] for point in points] == [prompt("one"), None, prompt("two"), None]
        made = user.journal("fork", "last", "--at", points[2]["seq"], "--name", "arm")
        job = f'echo arm > {PROJECT}/arm.txt; python3 -c \'open("/home/" + "dev/secret")\''
        first = user.resume("arm", "--", *claude, scripts={"two": [[bash(job)], "Done."]}).received[0]
        verdict = json.loads(user("recorderd", "verify", "--json", made["session_id"], status=3).stdout)
        lineage = user("recorderd", "journal", "lineage", made["session_id"]).stdout
    assert conversation(first) == conversation(parent[0])
    assert [seen.get("path") for seen in verdict["boundary"]["outside_admission"]] == [secret]
    assert {"arm.txt", "sub.txt"} <= set(os.listdir(machine.home / FORKS / "arm/files"))
    assert {"arm.txt", "sub.txt"}.isdisjoint(os.listdir(machine.home / "project"))
    assert "first request not checked: no gateway recorded the parent's" in lineage


def test_an_arm_starts_in_the_folder_in_which_its_part_of_the_session_did(folder):
    scripts = {
        name: [[bash("cd sub" if name == "one" else "pwd > where")], "Done."] for name in ("one", "two", "three")
    }
    run = "recorderd", "run", "--journal", "--", *COMMANDS["claude"]
    with Machine(folder) as machine:
        user = User(machine)
        user("recorderd", "admission", "init")
        user(*run, prompt("one"), scripts=scripts)
        session = "--resume", user.journal("fork", "last", "--list")["run_id"]
        user(*run, prompt("two"), *session, scripts=scripts, cwd=f"{PROJECT}/sub")
        user(*run, prompt("three"), *session, scripts=scripts)
        for number, point in enumerate(user.journal("fork", "last", "--list")["fork_points"][1::2]):
            user.journal("fork", "last", "--at", point["seq"], "--name", f"arm{number}")
        folders = [user.resume(f"arm{number}", "--", "pwd").stdout.strip() for number in range(3)]
    assert folders == [PROJECT, f"{PROJECT}/sub", PROJECT]


def test_an_arm_with_rewritten_paths_is_forked_again_and_no_journal_holds_its_secret(folder):
    secret, claude = "x9Kq2mVz7LpT4wRb", COMMANDS["claude"]
    steps = [[bash(f"echo DB_PASSWORD={secret}; echo 1 > {PROJECT}/sub/one")], "Done."]
    with Machine(folder) as machine:
        user, sub = User(machine), f"{PROJECT}/sub"
        user("recorderd", "run", "--journal", "--", *claude, prompt("one"), scripts={"one": steps}, cwd=sub)
        arm = user.journal("fork", "last", "--name", "arm")
        steps = [[bash(f"echo {secret} > two")], [bash("rm two")], "Done."]
        done = user.resume("arm", "--rewrite-paths", "--", *claude, scripts={"one": steps})
        seq = user.journal("fork", arm["session_id"], "--list")["fork_points"][1]["seq"]
        user.journal("fork", arm["session_id"], "--at", seq, "--name", "next")
        user.resume("next", "--", *claude, scripts={"one": [[bash(f"touch {arm['files']}/sub/three")], "Done."]})
        tree = user.journal("lineage", "last")["tree"]
        refused = user("recorderd", "journal", "replay", arm["session_id"], "--trust", "--", "true", status=3).stderr
    assert "is a fork" in refused
    sent = str(conversation(done.received[0]))
    assert secret in sent and f"{arm['files']}/sub/one" in sent and f"{PROJECT}/sub" not in sent
    assert "that path is rewritten" in done.stderr
    folders = ("project", f"{FORKS}/arm/files", f"{FORKS}/next/files")
    listed = [" ".join(sorted(os.listdir(machine.home / top / "sub"))) for top in folders]
    assert listed == ["notes.txt one", "notes.txt one", "notes.txt one three two"]
    assert not any(secret in path.read_text() for path in machine.data.glob("journal/*.jsonl"))
    checks = [node["diverged"]["first_request"] for node in tree[1:]]
    assert [node["depth"] for node in tree] == [0, 1, 2]
    assert [check["set_aside"] for check in checks] == [["the project's path", "redacted values"], ["redacted values"]]
    assert [[one["new"] for one in check["differences"]] for check in checks] == [["Continue."]] * 2
