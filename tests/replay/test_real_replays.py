"""The real runtimes, recorded on one day and replayed on another with no key and no model."""

import pytest

from tests.install.sessions import SHELL, START, bash, claude
from tests.support import need
from tests.support.machine import PROJECT, Machine

RECORD = ("recorderd", "run", "--journal", "--")
KEYLESS = ("env", *(f"-u{name}_API_KEY" for name in ("ANTHROPIC", "OPENAI", "GEMINI")))
COMMIT = "git add -A && git commit -m"


@pytest.fixture
def machine(folder):
    with Machine(folder) as started:
        started.write("project/.gitignore", "deps/\n")
        started.write("project/deps/library.txt", "a dependency\n")
        started.write("project/add.sh", "echo $((1 + 2))\n")
        started.run("sh", "-c", f"git config user.name Dev && git config user.email dev@example.com && {COMMIT} First")
        yield started


def replay(machine, command, *flags, status=0, env=None):
    [journal] = machine.data.glob("journal/*.jsonl")
    words = "recorderd", "journal", "replay", journal.stem, "--trust", *flags, "--", *command
    done = machine.run(*KEYLESS, *words, status=status, env=env)
    assert not done.received
    return done


def files(machine):
    return {path: path.read_bytes() for path in (machine.home / "project").rglob("*") if path.is_file()}


def test_a_claude_code_session_is_a_regression_test(machine):
    need("faketime")
    look = "ls -la | grep -v '[.]sh$'; echo : >> add.sh; git status -s; git diff --stat"
    helpers = [
        ("Agent", {"description": "Help", "prompt": f"[script:{name}] go", "run_in_background": False}) for name in "ab"
    ]
    scripts = {
        "a": [[bash("echo a")], "A is done."],
        "b": [[bash("echo b")], "B is done."],
        "work": [
            [("Write", {"file_path": f"{PROJECT}/app.py", "content": "print('héllo')\n"})],
            ["<thinking>Add them.", bash(f"sh add.sh; cat deps/library.txt; date; {look}")],
            helpers,
            [bash(f"{COMMIT} Second -q && git log --oneline && git rev-parse HEAD")],
            "All done",
        ],
    }
    machine.run("git", "mv", "README.md", "STAGED.md")
    shifted = {"NO_FAKE_STAT": "1", "DONT_FAKE_MONOTONIC": "0"}  # with 1, each `time.sleep` fails
    recording = machine.run("faketime", "-f", "+400d", *RECORD, *claude("work"), scripts=scripts, env=shifted)
    assert machine.run("date", "+%F").stdout.strip() not in str(recording.received[0]["body"])
    assert "'thinking': 'Add them.'" in str(recording.received[-1]["body"])
    machine.write("project/CLAUDE.md", "Be thorough.\n")
    machine.write("project/add.sh", "sh three.sh\n")
    machine.write("project/three.sh", "echo 3\n")
    before = files(machine)

    same = replay(machine, claude("work"), "--with", "add.sh", "--with", "three.sh")
    assert same.stdout == "All done\n"
    assert "9 model calls replayed with no difference" in same.stderr
    assert "replayed as they were (see --changed): CLAUDE.md\n" in same.stderr
    assert files(machine) == before

    changed = replay(machine, claude("work"), "--changed", status=1)
    assert "request 1 differs" in changed.stderr
    assert changed.stderr.endswith("    - Be brief.\n    + Be thorough.\n")

    machine.write("project/add.sh", "echo 4\n")
    told = replay(machine, claude("work"), "--with", "add.sh", status=1).stderr
    assert "request 3 differs" in told and told.endswith('    - {"content": "3\n    + {"content": "4\n')

    (machine.home / "project").rename(machine.home / "moved")
    (machine.home / "project").write_text("")  # so that no copy can be shown there
    [journal] = machine.data.glob("journal/*.jsonl")
    words = "recorderd", "journal", "replay", journal.stem, "--trust", "--project", ".", "--", *claude("work")
    moved = machine.run(*KEYLESS, *words, cwd="/home/dev/moved")
    assert "paths are rewritten" in moved.stderr


@pytest.mark.parametrize("runtime", ["codex", "gemini"])
def test_the_other_runtimes_replay_too(machine, runtime):
    if runtime == "gemini":
        machine.run("recorderd", "install", "gemini")
    scripts = {"work": [[SHELL[runtime]("sh add.sh | tee sum.txt")], "Done."]}
    machine.run(*RECORD, *START[runtime]("work"), scripts=scripts, env={"TZ": "<-12>12"} if runtime == "codex" else {})
    (machine.home / "project/sum.txt").unlink()

    done = replay(machine, START[runtime]("work"), env={"TZ": "<+14>-14"} if runtime == "codex" else {})

    assert "2 model calls replayed with no difference" in done.stderr
    assert not (machine.home / "project/sum.txt").exists()
    if runtime == "codex":  # behind a script, it would go to the provider that its settings name
        assert "Give `codex` itself" in replay(machine, ["sh", "-c", "codex exec x"], status=3).stderr
