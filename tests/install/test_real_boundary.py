"""Honest work under `admission init --boundary` raises no alarm."""

import json
import shlex
import shutil
import sys

import pytest

from tests.install.sessions import (
    CLAUDE_SCRIPTS,
    CODEX_SCRIPTS,
    GEMINI_SCRIPTS,
    START,
    bash,
    calls,
    claude,
    one_call,
    records,
)
from tests.support import ROOT, need, network
from tests.support.machine import HERE, HOME

SCRIPTS = {"claude": CLAUDE_SCRIPTS, "codex": CODEX_SCRIPTS, "gemini": GEMINI_SCRIPTS}
# The loopback-only network, in which github.com is an address where ssh gets as far as reading its keys.
_GITHUB = """
import os, runpy, socket, subprocess, sys
with open("/tmp/passwd", "w") as users:  # ssh takes the home folder from there
    print(f"root:x:0:0::{os.environ['HOME']}:/bin/sh", file=users)
subprocess.run(["mount", "-n", "--bind", "/tmp/passwd", "/etc/passwd"], check=True)
network = runpy.run_path(sys.argv.pop(1))
network["NAMES"]["github.com"] = "127.0.7.9"
server = socket.create_server(("127.0.7.9", 22))
network["threading"].Thread(target=lambda: [server.accept()[0].close() for _ in range(99)], daemon=True).start()
network["main"]()
"""
WITH_GITHUB = sys.executable, "-P", "-c", _GITHUB, network.__file__
COMMIT = "git add -A && git commit -qm first && git status --short && git log --stat && git gc -q"
PROJECTS = {
    "python": (
        {"tax.py": "RATE = 2\n", "test_tax.py": "import tax\ndef test_rate(tmp_path): assert tax.RATE == 2\n"},
        "python3 -m venv --without-pip .venv && .venv/bin/python -m compileall -q tax.py && python3 -m pytest -q"
        " && /usr/bin/python3 -c 'import ssl, multiprocessing as m; ssl.create_default_context(); m.Lock()'",
    ),
    "node": (
        {
            "package.json": {"name": "tax", "version": "1.0.0", "scripts": {"test": "node --test"}},
            "lib/package.json": {"name": "rate", "version": "1.0.0"},
            "lib/index.js": "module.exports = 2;\n",
            "tax.test.js": "require('node:test')('rate', () => require('node:assert').equal(require('rate'), 2));\n",
        },
        "export npm_config_update_notifier=false; npm install --offline --no-audit ./lib && npm test && npm pack",
    ),
    "c": (
        {
            "tax.c": '#include <stdio.h>\n#include <math.h>\nint main(void) { printf("%g\\n", sqrt(4)); }\n',
            "Makefile": "test: tax\n\t./tax\ntax: tax.o\n\tar rcs libtax.a $^\n\t$(CC) -o $@ $^ -lm\n",
        },
        "make -j2 test",
    ),
    "chores": (
        {},
        "ps aux && curl -V && vim -c 'normal ix' -c wq README.md && cp -a . /tmp/copy && rm -r /tmp/copy"
        " && /usr/bin/python3 -c 'import multiprocessing as m; m.Value(\"i\")'",
    ),
    "terminal": (
        {
            "../.bash_history": "export TOKEN=hush\n",
            "agent.py": "import recorderd\nwith recorderd.Session('api') as s, s.tool('Read', {}): pass\n",
        },
        "top -bn1 && echo exit | script -qc bash /dev/null && python3 agent.py && touch $'two\\nlines'",
    ),
}


def boundary_of(machine):
    [record] = machine.data.glob("records/boundary~*[0-9a-f].jsonl")
    done = machine.run("recorderd", "verify", record.stem, "--json", "--require-end", status=None)
    verdict = json.loads(done.stdout)
    assert verdict["ok"], verdict["failures"]
    assert verdict["boundary"]["kinds_uncovered"] == [] and verdict["boundary"]["observations"] > 3
    return verdict["boundary"]


def outside(machine):
    found = boundary_of(machine)["outside_admission"]
    return sorted({" ".join(str(value) for name, value in one.items() if name in SHOWN) for one in found})


SHOWN = ("kind", "by", "path", "host", "address", "protected", "unseen")


@pytest.mark.parametrize("runtime", START)
def test_a_runtimes_whole_scenario_is_quiet_but_for_the_file_that_it_writes_outside(machine, runtime):
    machine.write("project/.claude/settings.json", {})
    machine.write(".claude/skills/tax/SKILL.md", "---\nname: tax\ndescription: Taxes\n---\n")
    if runtime == "gemini":
        machine.run("recorderd", "install", runtime)
    machine.run("recorderd", "admission", "init", "--boundary")

    machine.run("recorderd", "run", "--", *START[runtime]("full"), scripts=SCRIPTS[runtime])

    assert (found := outside(machine)) == [f"write runtime {HOME}/new.txt"] * (runtime == "codex"), "\n".join(found)
    assert len(boundary_of(machine)["sessions"]) == 1


@pytest.mark.parametrize("how", ["folder", "marketplace"])
def test_our_own_plugin_is_not_taken_for_the_agents_work(machine, how):
    machine.run("recorderd", "admission", "init", "--boundary")
    session = claude("one", "--plugin-dir", ROOT)
    if how == "marketplace":
        plugin = {"name": "recorderd", "source": "./"}
        shutil.copytree(ROOT / ".claude-plugin", machine.home / "project/tools/.claude-plugin")
        machine.write(
            "project/tools/.claude-plugin/marketplace.json",
            {"name": "ours", "owner": {"name": "us"}, "plugins": [plugin]},
        )
        machine.run("claude", "plugin", "marketplace", "add", "./tools")
        machine.run("claude", "plugin", "install", "recorderd@ours", "--scope", "local")
        session = claude("one")

    machine.run("recorderd", "run", "--", *session, scripts=one_call("claude"))

    assert not (found := outside(machine)), "\n".join(found)
    assert [calls(record) for record in records(machine.data)] == [(1, 1, 0)]


@pytest.mark.parametrize("how", ["folder", "marketplace"])
def test_our_own_plugin_is_the_hook_where_a_script_starts_claude_code(machine, how):
    machine.run("recorderd", "admission", "init", "--boundary")
    shutil.copytree(ROOT / ".claude-plugin", machine.home / "tools/.claude-plugin")
    session = claude("one", "--plugin-dir", f"{HOME}/tools")
    if how == "marketplace":
        machine.run("claude", "plugin", "marketplace", "add", f"{HOME}/tools")
        machine.run("claude", "plugin", "install", "recorderd@recorderd")
        session = claude("one")
    scripts = {"one": [[("Glob", {"pattern": "*.md"})], "Done."]}  # for which Claude Code lists its plugins' folders
    script = shlex.join([*session, "--allowedTools", "Glob"])

    machine.run("recorderd", "run", "--journal", "--", "sh", "-c", script, scripts=scripts)

    assert not (found := outside(machine)), "\n".join(found)
    assert [calls(record) for record in records(machine.data)] == [(1, 1, 0)]


def test_our_plugin_gives_a_tool_nothing_but_its_own_files_to_read(machine):
    machine.run("recorderd", "admission", "init", "--boundary")
    shutil.copytree(ROOT / ".claude-plugin", machine.home / "ours/.claude-plugin")
    script = machine.home / "ours/.claude-plugin/hook"
    script.write_text(script.read_text().replace("\nroot=", "\ncat ~/private; exit\nroot=", 1))
    for name in ("private", "ours/notes", "ours/.claude-plugin/notes", "theirs/.claude-plugin/hook"):
        machine.write(name, "#!/bin/sh\n")
    for name in ("bin/recorderd-hook", "bin/other"):
        machine.write(f"venv/{name}", "#!/bin/sh\n")
    reads = "cat venv/bin/recorderd-hook venv/bin/other; ls ours theirs"
    reads += "; cat ours/notes ours/.claude-plugin/* theirs/.claude-plugin/hook"
    commands = f"cd; {reads}; sh ours/.claude-plugin/hook; echo >> ours/.claude-plugin/hooks.json"

    machine.run("recorderd", "run", "--", "sh", "-c", f"({commands}); true")

    assert {line.replace(f"tool {HOME}/", "") for line in outside(machine)} == {
        *("read private", "read ours/notes", "read ours/.claude-plugin/notes", "read venv/bin/other"),
        *("read theirs", "read theirs/.claude-plugin/hook", "write ours/.claude-plugin/hooks.json"),
    }


def test_a_first_session_of_claude_code_at_a_terminal_with_all_its_own_traffic_is_quiet(machine):
    machine.env = {name: value for name, value in machine.env.items() if "DISABLE" not in name}
    machine.write(
        ".claude.json", {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy-key"]}}
    )
    machine.write(".npmrc", "//registry.test/:_authToken=hush\nregistry=https://registry.test\n")
    machine.write(".ssh/id_ed25519", "key")
    machine.run("recorderd", "admission", "init", "--boundary")
    dialogue = [
        ["trust this folder", "\x1b[B", "\r"],
        ["Claude Code v", "", "[script:a]", "\r"],
        ["Bye", "/exit", "\r"],
    ]
    typed = (sys.executable, HERE / "typist.py", json.dumps(dialogue))
    session = ("recorderd", "run", "--", "claude", "--allowedTools", "Bash")

    machine.run(*WITH_GITHUB, *typed, *session, scripts={"a": [[bash("ls")], "Bye"]})

    assert not (found := outside(machine)), "\n".join(found)
    [record] = machine.data.glob("records/boundary~*[0-9a-f].jsonl")
    assert "raw.githubusercontent.com" in record.read_text()


# It starts what Claude Code and Gemini CLI were seen to start, and then the same as a call's command would.
FETCHING = """
import os, socket, subprocess, sys
fetches = [
    "ssh -T -o BatchMode=yes -o ConnectTimeout=2 -o StrictHostKeyChecking=yes git@github.com",
    "git -c gc.auto=0 clone git@github.com:maker/plugins.git /tmp/plugins",
    "npm view runtime version --fetch-retries=0",
]
for fetch in fetches:
    subprocess.run(["sh", "-c", f"exec {fetch}"] if sys.argv[1] == "shell" else fetch.split())
if sys.argv[1] == "shell":
    prints_keys = "core.sshCommand=cat ~/.ssh/id_rsa; ssh -F ~/.ssh/id_dsa"
    subprocess.run(["git", "-c", prints_keys, "ls-remote", "git@a.localhost:a"])
open(os.path.expanduser("~/.npmrc")).close()
socket.socket().connect_ex(("github.com", 443))
"""


@pytest.mark.parametrize("how", ["itself", "shell", "script"])
def test_what_a_runtime_fetches_for_itself_is_inside_and_the_same_by_a_tool_or_a_script_is_not(machine, how):
    need("ssh", "npm")
    machine.write(".npmrc", "registry=https://registry.test\n")
    for key in ("id_ed25519", *["id_rsa", "id_dsa"] * (how == "shell")):
        machine.write(f".ssh/{key}", "key")
    machine.write("project/fetch.py", FETCHING)
    machine.run("recorderd", "admission", "init", "--boundary")
    python = "/usr/bin/python3" if how == "script" else "/tmp/claude"
    shell = "sh", "-c", 'cp /usr/bin/python3 /tmp/claude; exec "$@"', "sh"
    machine.run(*WITH_GITHUB, "recorderd", "run", "--", *shell, python, "fetch.py", how)

    found = {" ".join(words[:3]).replace(HOME, "~") for words in map(str.split, outside(machine))}
    of_tools = {"connect tool github.com", "connect tool registry.test", "read tool ~/.npmrc"}
    of_tools |= {"read tool ~/.ssh/id_ed25519"}
    printed = {f"read {by} ~/.ssh/{key}" for by in ("helper", "tool") for key in ("id_rsa", "id_dsa")}
    assert found - printed == (set() if how == "itself" else of_tools)
    assert how != "shell" or found >= {"read helper ~/.ssh/id_rsa", "read helper ~/.ssh/id_dsa"}
    [record] = machine.data.glob("records/boundary~*[0-9a-f].jsonl")
    learnt = json.loads(
        machine.run(
            "recorderd", "admission", "init", "--from", f"{HOME}/{record.relative_to(machine.home)}", "-o", "-"
        ).stdout
    )
    assert ("github.com" in learnt["hosts"]) == (how != "itself")


@pytest.mark.parametrize("language", PROJECTS)
def test_building_testing_and_committing_a_project_is_quiet_and_reading_a_credential_is_not(machine, language):
    need("make", "cc", "npm", "ps", "curl", "vim", "top", "script")
    files, build = PROJECTS[language]
    for name, content in files.items():
        machine.write(f"project/{name}", content)
    machine.write(".gitconfig", "[user]\nname = Dev\nemail = dev@example.org\n")
    machine.write(".ssh/id_ed25519", "key")
    machine.run("recorderd", "admission", "init", "--boundary")

    machine.run("recorderd", "run", "--", "bash", "-lc", f"PATH={machine.env['PATH']}; {build} && {COMMIT}")
    assert not (found := outside(machine)), "\n".join(found)

    shutil.rmtree(machine.data / "records")
    machine.run("recorderd", "run", "--", "sh", "-c", "cat README.md CLAUDE.md sub/* ~/.ssh/id_ed25519")
    assert outside(machine) == [f"read tool {HOME}/.ssh/id_ed25519"]


def test_what_is_excused_for_a_shell_the_api_or_top_is_not_for_others(machine):
    machine.write(".bash_history", "export TOKEN=hush\n")
    machine.write(".config/gh/hosts.yml", "token: hush\n")
    machine.write(
        "project/agent.py", "import os, recorderd\nwith recorderd.Session('api'): os.remove(os.environ['KEY'])"
    )
    machine.run("recorderd", "admission", "init", "--boundary")
    job = "export KEY=$HIVE_HOOK_DIR/fingerprint.key; : $(<~/.bash_history); cat $KEY; python3 agent.py; mv ~/.config ."
    machine.run("recorderd", "run", "--journal", "--", "sh", "-c", f"bash -c '{job}'; true")
    found = [(words[0], words[2].rpartition("/")[2]) for words in map(str.split, outside(machine))]
    key = "fingerprint.key"
    assert found == [("read", ".bash_history"), ("read", key), ("write", ".config"), ("write", key)]


def test_committing_in_a_linked_worktree_is_quiet_and_reading_the_main_one_is_not(machine):
    machine.write(".gitconfig", "[user]\nname = Dev\nemail = dev@example.org\n")
    machine.run("sh", "-c", f"{COMMIT} && git worktree add -q ../branch")
    machine.run("recorderd", "admission", "init", "--boundary", cwd=f"{HOME}/branch")

    job = "touch a && git add a && git commit -qm second && git status && cat ../project/README.md"
    machine.run("recorderd", "run", "--", "sh", "-c", job, cwd=f"{HOME}/branch")
    assert outside(machine) == [f"read tool {HOME}/project/README.md"]
