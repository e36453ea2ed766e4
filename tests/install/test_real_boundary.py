"""Honest work under `admission init --boundary` raises no alarm."""

import json
import shutil
import sys

import pytest

from tests.install.sessions import CLAUDE_SCRIPTS, CODEX_SCRIPTS, GEMINI_SCRIPTS, START, bash
from tests.support import need, network
from tests.support.machine import HERE, HOME

SCRIPTS = {"claude": CLAUDE_SCRIPTS, "codex": CODEX_SCRIPTS, "gemini": GEMINI_SCRIPTS}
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


def test_a_first_session_of_claude_code_at_a_terminal_with_all_its_own_traffic_is_quiet(machine):
    machine.env = {name: value for name, value in machine.env.items() if "DISABLE" not in name}
    machine.write(
        ".claude.json", {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy-key"]}}
    )
    machine.run("recorderd", "admission", "init", "--boundary")
    dialogue = [
        ["trust this folder", "\x1b[B", "\r"],
        ["Claude Code v", "", "[script:a]", "\r"],
        ["Bye", "/exit", "\r"],
    ]
    typed = (sys.executable, HERE / "typist.py", json.dumps(dialogue))
    session = ("recorderd", "run", "--", "claude", "--allowedTools", "Bash")

    machine.run(sys.executable, "-P", network.__file__, *typed, *session, scripts={"a": [[bash("ls")], "Bye"]})

    assert not (found := outside(machine)), "\n".join(found)
    [record] = machine.data.glob("records/boundary~*[0-9a-f].jsonl")
    assert "raw.githubusercontent.com" in record.read_text()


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
