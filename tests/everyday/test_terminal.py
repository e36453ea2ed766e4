"""Completion in real shells, and progress bars."""

import os
import shlex
import sys

import pytest

from recorderd.datadir.layout import DataFolder
from tests.everyday.support import keep
from tests.support import RECORDERD, ROOT, need, run
from tests.support.forger import Forger
from tests.support.terminal import Terminal, on_terminal

PATH = {"PATH": f"{RECORDERD.parent}:{os.environ['PATH']}"}
AT_ONCE = "from recorderd.cli import main, progress_bar; progress_bar._AFTER_SECONDS = 0; main.main()"


def from_the_docs(shell):
    lines = (ROOT / "docs/developer/everyday.md").read_text().splitlines()
    return next(line for line in lines if f"={shell}_source" in line).partition("#")[0]


@pytest.fixture
def sessions(folder):
    keep(Forger("3f2a9c1e-long").work(), folder / "webshop", "Go")
    (DataFolder().records / "3f2a;id.jsonl").touch()
    (folder / "handover").mkdir(), (folder / "pinned.json").touch()


def test_bash_completes_commands_flags_sessions_and_paths(sessions, folder):
    completed = {
        "ver": "verify",
        "verify --require-t": "verify --require-timestamp",
        "show 3f": "show 3f2a9c1e-long",
        "diff la": "diff last",
        "journal trace 3f": "journal trace 3f2a9c1e-long",
        "ls --since y": "ls --since yesterday",
        "ls --project w": "ls --project webshop",
        "ls han": "ls handover/",
        "verify x --key pin": "verify x --key pinned.json",
        "export x --format pa": "export x --format parquet",
    }
    with Terminal("bash", "--norc", env=PATH | {"PS1": "ready> ", "HISTFILE": ""}, cwd=folder, columns=200) as bash:
        bash.read("ready> ")
        bash.type(from_the_docs("bash") + "\n")
        for number, (typed, whole) in enumerate(completed.items()):
            bash.type(f"recorderd {typed}\t\x01echo got:\x05 $(({number} + 100))\n")
            assert f"\ngot:recorderd {whole} {number + 100}" in bash.read(f" {number + 100}\n")


def test_zsh_and_fish_complete_a_session(sessions, folder):
    need("zsh", "fish")
    home = PATH | {"HOME": folder, "XDG_DATA_HOME": folder}
    assert run("fish", "-c", f"{from_the_docs('fish')}; complete -C 'recorderd show 3f'", env=home).stdout.split() == [
        "3f2a9c1e-long"
    ]
    with Terminal("zsh", "-f", env=home, columns=200) as zsh:
        zsh.type(f"autoload -U compinit; compinit -u; {from_the_docs('zsh')}; echo $((40 + 2))ready\n")
        zsh.read("42ready")
        zsh.type("recorderd show 3f\t")
        zsh.read("2a9c1e-long")


def test_completing_a_command_imports_none():
    asked = {"_RECORDERD_COMPLETE": "bash_complete", "COMP_WORDS": "recorderd ", "COMP_CWORD": 1}
    done = run(RECORDERD, env=asked | {"PYTHONPROFILEIMPORTTIME": 1})
    assert "plain,verify" in done.stdout and "recorderd.cli.repeated_flags" in done.stderr
    assert "recorderd.audit" not in done.stderr


def test_long_work_has_a_bar_on_a_terminal_and_none_in_a_pipe(daemon, folder):
    for session in "abc":
        daemon.send("SessionEnd", session)
        keep(Forger(session).work(), folder, "Go")
    long = Forger("long", policy=None)
    for _ in range(750):
        long.add("Note", labels={f"n{n}": "x" * 200 for n in range(30)})
    work = {
        f"ls {daemon.data}": "Indexing",
        f"archive {daemon.data} --to {folder}/archive": "Archiving",
        f"export {daemon.data} -o {folder}/out": "Copying",
        f"verify {long.save(folder)}": "Checking lines",
        f"verify {daemon.records}": "Checking",
        "journal reindex": "Indexing journals",
    }
    for command, title in work.items():
        assert f"{title} ━" in on_terminal(
            sys.executable, "-c", AT_ONCE, *shlex.split(command), env={"PYTHONUTF8": 1}
        ), command
    assert not run(sys.executable, "-c", AT_ONCE, "journal", "reindex").stderr
