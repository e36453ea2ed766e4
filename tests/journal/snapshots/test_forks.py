"""The folder of a forked session, from hooks and a transcript in Claude Code's form."""

import json
import os
import shutil
import signal
from datetime import UTC, datetime

import pytest

from recorderd.api.journal_lookup import find_journal
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_journal.fork.sessions.create import fork_session
from recorderd_journal.fork.sessions.resume import OpenFork
from recorderd_journal.fork.trust import TrustStore
from recorderd_journal.harness.fork_file import ForkFile
from recorderd_journal.retention import prune
from recorderd_journal.rules import Retention
from tests.journal.snapshots.support import Session, files_in
from tests.journal.snapshots.test_capture import KEY
from tests.support import recorderd


class Transcribed(Session):
    def __init__(self, project, root=None):
        super().__init__(project, root or project.root)
        self.transcript = project.home / ".claude/projects/p" / f"{self.id}.jsonl"
        self.transcript.parent.mkdir(parents=True, exist_ok=True)
        self.trusted = TrustStore(project.folder / "trusted")
        self.prompt().row("user", f"Work in {self.root}/ and not {self.root}-old")

    def row(self, role, content):
        now = datetime.now(UTC).isoformat()
        row = {"type": role, "uuid": now, "timestamp": now, "message": {"id": now, "role": role, "content": content}}
        with self.transcript.open("a") as file:
            print(json.dumps(row), file=file)

    def call(self, script):
        """Returns the seq of its result."""
        self.row("assistant", [{"type": "tool_use"}])
        super().call(script)
        self.row("user", [{"type": "tool_result", "tool_use_id": f"call{self.calls}"}])
        return len(self.journal.read_bytes().splitlines()) - 1

    def fork(self, **options):
        return fork_session(self.journal, self.trusted, [], **options)


@pytest.fixture(autouse=True)
def users_home(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.home))
    for name in ("XDG_DATA_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)


def opened(made):
    return OpenFork(made.directory, ForkFile.load(made.directory))


def test_a_fork_has_that_moments_history_and_shares_nothing_with_the_repository(project):
    project.sh("git init -q; echo 1 > a; git add a; git commit -qm one; git tag v1; git remote add origin /nowhere")
    project.sh("git config core.fsmonitor 'touch ran'; git config user.name Local; touch .git/hooks/pre-commit")
    session = Transcribed(project)
    seq = session.call(
        "git config --unset core.fsmonitor; git checkout -qb work; echo 2 > a; git commit -qam two; touch b"
    )
    later = session.call("git add b; git commit -q --amend -m later; git tag v2; git rev-parse HEAD")
    commit = project.sh("git rev-parse HEAD; git config core.fsmonitor 'touch ran'")
    before = files_in(project.root, skip=())

    made = session.fork(at=later - 1)
    assert (made.at_seq, "snapped back" in made.warnings[0]) == (seq, True)
    state = "git log --format=%s; git status -sb; git tag; git remote; git config user.name; git fsck --no-dangling"
    assert project.sh(state, made.files).split("\n") == ["two", "one", "## work", "?? b", "v1", "Local"]
    project.sh(f"! git cat-file -e {commit} && test ! -e .git/hooks && git add . && git commit -qm arm", made.files)
    assert files_in(project.root, skip=()) == before
    assert all(path.stat().st_nlink == 1 for path in made.files.rglob("*") if path.is_file())


def test_what_was_staged_is_staged_in_a_fork_though_git_has_dropped_it_but_no_secret_is(project):
    project.sh("git init -q; seq 9 | tee a b c .npmrc; git add .; git commit -qm one; git mv a moved; git rm -q b")
    project.sh("echo staged > c; echo hush > .env; echo '-----BEGIN PRIVATE KEY-----' > k; git add .; echo later >> c")
    project.session().prompt().send("SessionEnd")
    state = "git status -s -- . :^.env :^k; git diff --cached -- c; git diff"
    (session := Transcribed(project)).call("git rm -q --cached .npmrc")
    then = project.sh(state)
    session.call("git reset -q --hard; git gc -q --prune=now")
    prune(project.traces, Retention(max_runs=1))

    made = session.fork(at=session.snapshots()[-2].seq)
    assert "MM c" in then and project.sh(state, made.files) == then
    for folder in (made.files, session.snapshots()[0].open_store().path):
        assert project.sh("git cat-file --batch-all-objects --batch | grep -ac 'hush\\|BEGIN' || true", folder) == "0"


def test_what_no_snapshot_holds_is_copied_as_it_is_now_or_listed(project, monkeypatch):
    project.sh(
        "git init -q; printf '.venv\\n.env\\ncache\\nbig\\n' > .gitignore; echo old > .npmrc; git add .\n"
        "git commit -qm a; mkdir -p .venv/bin cache big; echo A=1 > .env; echo new > .npmrc; touch cache/x\n"
        "seq 9999 > big/x\n"
        'mkfifo .venv/pipe; ln -s "$PWD/.gitignore" .venv/link; ln -s /nowhere .venv/dangling; echo 1 > .venv/bin/run'
    )
    (session := Transcribed(project)).call("true")
    project.sh("echo 2 > .venv/bin/run; chmod +x .venv/bin/run; rm -r cache")
    monkeypatch.setattr(limits, "FORK_IGNORED_BYTES", 30_000)

    made = session.fork()
    assert (made.copied, made.left_out) == ([".venv"], {".env": "secret", "big": "large", "cache": "gone"})
    assert ForkFile.load(made.directory).session.left_out == made.left_out
    assert files_in(made.files / ".venv") == {
        "bin/run": (b"2\n", True),
        "link": "../.gitignore",
        "dangling": "/nowhere",
    }
    assert (made.files / ".npmrc").read_text() == "old\n"
    whole = session.fork(name="whole", with_secrets=True).files
    assert [(whole / name).read_text() for name in (".env", ".npmrc")] == ["A=1\n", "new\n"]


def test_a_secret_among_ignored_files_is_left_out_too_but_no_file_of_an_installed_package(project):
    project.sh(
        "git init -q; printf 'local\\ndeploy\\n.venv\\n' > .gitignore; mkdir -p local/.aws .venv/site-packages\n"
        f"echo '{KEY}' | tee deploy > local/id; touch local/{{.env,notes,.aws/config}} .venv/site-packages/cacert.pem\n"
        "echo -----BEGIN CERTIFICATE----- | tee local/roots.pem | cat - deploy > local/both.pem"
    )
    (session := Transcribed(project)).call("true")
    made = session.fork()
    secrets = "deploy", "local/.aws/config", "local/.env", "local/id", "local/both.pem"
    assert made.left_out == dict.fromkeys(secrets, "secret")
    assert files_in(made.files).keys() == {
        ".gitignore",
        "local/notes",
        "local/roots.pem",
        ".venv/site-packages/cacert.pem",
    }
    assert files_in(session.fork(name="whole", with_secrets=True).files) == files_in(project.root)


def test_a_session_in_a_subfolder_of_a_linked_worktree_gets_the_whole_repository(project):
    project.sh("git init -q; mkdir app; echo 1 | tee top app/a; echo deps > .gitignore; git add .; git commit -qm a")
    project.sh("git worktree add -q --detach ../linked; mkdir ../linked/deps; touch ../linked/deps/x")
    (session := Transcribed(project, project.folder / "linked/app")).call("echo 2 > a; git add a")
    made = session.fork()
    assert made.warnings[0] == "outside app, files are as that moment's commit has them"
    assert project.sh("git status -sb; ls deps; test -d .git", made.files) == "## HEAD (no branch)\nM  app/a\nx"
    shown = recorderd("journal", "resume", made.directory, "--trust", "--", "sh", "-c", "pwd; echo 3 > $PWD/../top")
    if "the fork is mounted at" in shown.stderr:
        assert shown.stdout == f"{session.root}\n"
    assert [(top / "top").read_text() for top in (made.files, session.root.parent)] == ["3\n", "1\n"]


def test_a_project_with_no_repository_or_with_one_that_is_gone_still_forks(project):
    (session := Transcribed(project)).call("echo 1 > a")
    assert os.listdir(session.fork().files) == ["a"]
    session.call("git init -q; git add a")
    assert project.sh("git status -s", session.fork().files) == "A  a"
    session.call("git commit -qm a")
    shutil.rmtree(project.root)
    made = session.fork()
    assert os.listdir(made.files) == ["a"] and "no git history" in made.warnings[0]
    done = recorderd("journal", "resume", made.directory, "--trust", "--", "pwd")
    assert (done.stdout, f"{project.root} is gone" in done.stderr) == (f"{made.files}\n", True)


def test_with_no_namespace_no_path_in_the_fork_leads_to_the_original(project):
    project.sh(
        'git init -q; echo env > .gitignore; mkdir env; echo "$PWD/src" > env/app.pth; echo "#!$PWD/env/py" > env/pip\n'
        'ln -s "$PWD/env" absolute; ln -s ../project/env around; ln -s ../home outside; echo "$PWD.bak" > other'
    )
    (session := Transcribed(project)).call("true")
    top = (fork := opened(session.fork())).files
    assert fork.rewrite_files() == ["absolute", "around", "env/app.pth", "env/pip", "outside"]
    assert [(top / name).resolve() for name in ("absolute", "around", "outside")] == [*[top / "env"] * 2, project.home]
    assert (top / "env/pip").read_text() == f"#!{top}/env/py\n"
    with fork.running(["claude", "-p", "--allowedTools", "Bash", "Edit", "--verbose", "Again"], top) as command:
        assert command[-2:] == ["--", "Again"] and "Edit" in command
        assert f"Work in {top}/ and not {project.root}-old" in (fork.folder / command[2]).read_text()


@pytest.mark.parametrize(
    ("script", "doubted"),
    [
        ("echo more > code.py", None),
        ("echo {} > .mcp.json", ".mcp.json"),
        ("echo more >> check.sh", "check.sh"),
        ("echo {} > .claude/settings.local.json", ".claude/settings.local.json"),
    ],
)
def test_a_trusted_projects_fork_is_trusted_unless_the_agent_changed_its_hooks(project, script, doubted):
    project.sh("mkdir .claude; echo ./check.sh > .claude/settings.json; touch check.sh; echo '*.local.*' > .gitignore")
    (session := Transcribed(project)).call(script)
    assert not session.fork(name="before").trust_inherited
    session.trusted.add(project.root)
    made = session.fork()
    assert made.trust_inherited == (made.directory in session.trusted) == (doubted is None)
    assert not doubted or f"these hooks and settings: {doubted};" in made.warnings[-1]


def test_a_refusal_says_why_and_leaves_no_fork(project):
    (session := Transcribed(project)).call("mkdir .claude; touch .claude/settings.json")
    made = session.fork(name="one")
    for options, why in [
        ({"name": "one"}, "exists"),
        ({"name": "../two"}, "cannot name a fork"),
        ({"directory": project.root / "fork"}, "lies in the project"),
        ({"at": 0}, "before the first"),
        ({"model": "--bare"}, "cannot name a model"),
    ]:
        with pytest.raises(BadData, match=why):
            session.fork(**options)
    for words, why in [
        (("--", "true"), "hooks and settings (.claude/settings.json) would run"),
        (("--trust", "--", "codex"), "a session of Claude Code"),
        (("--trust", "--", "claude", "--continue"), "leave out --continue"),
    ]:
        done = recorderd("journal", "resume", "one", *words, input="")
        assert done.returncode == 3 and why in done.stderr
    shutil.rmtree(project.traces / "snapshots")
    with pytest.raises(BadData, match="are gone"):
        session.fork()
    assert os.listdir(made.directory.parent) == ["one"]

    with (made.directory / ".hiveloom/fork-context.json").open("a") as file:
        file.write(" ")
    with pytest.raises(BadData, match="has been changed"):
        opened(made)
    session.journal.write_bytes(session.journal.read_bytes().replace(b'"go"', b'"no"'))
    with pytest.raises(BadData, match="BROKEN"):
        session.fork()
    with pytest.raises(BadData, match="does not have the line"):
        opened(made)


def test_a_runtime_that_a_signal_ends_leaves_no_transcript_among_the_users(project):
    (session := Transcribed(project)).call("true")
    made, claude = session.fork(), project.folder / "claude"
    claude.write_text("#!/bin/sh\nkill -INT $$\n")
    claude.chmod(0o755)
    done = recorderd("journal", "resume", made.directory, "--trust", "--", claude, env={"HIVE_GATEWAY": "0"})
    assert done.returncode == -signal.SIGINT, done.stderr
    assert list((project.home / ".claude").rglob("*.jsonl")) == [session.transcript]
    assert (made.directory / f".hiveloom/session/{made.session_id}.jsonl").exists()


def test_with_no_namespace_the_command_and_its_variables_name_the_fork(project):
    (session := Transcribed(project)).call("true")
    top = session.fork(name="one").files
    command = "--", "sh", "-c", f"echo $VIRTUAL_ENV {project.root}/a"
    settings = {"VIRTUAL_ENV": project.root / ".venv"}
    done = recorderd("journal", "resume", "one", "--trust", "--rewrite-paths", *command, env=settings)
    assert done.stdout == f"{top}/.venv {top}/a\n"


def test_a_session_is_found_by_the_start_of_its_id_and_a_harnesss_run_is_not(folder):
    for age, name in enumerate(("abcd-1", "abcd-2", "run_10")):
        (folder / f"{name}0.jsonl").touch()
        os.utime(folder / f"{name}0.jsonl", (9 - age, 9 - age))
    assert [find_journal(run, folder).stem for run in ("last", "abcd-2")] == ["abcd-10", "abcd-20"]
    for run, why in (("abcd", "2 runs start with"), ("run_10", "no run in")):
        with pytest.raises(BadData, match=why):
            find_journal(run, folder)


def test_retention_takes_the_parents_conversation_from_a_fork_and_leaves_its_files(project):
    (session := Transcribed(project)).call("touch a")
    made = session.send("SessionEnd") and session.fork()
    prune(project.traces, Retention(max_bytes=1))
    assert not session.journal.exists() and os.listdir(made.files) == ["a"]
    with pytest.raises(BadData, match="pruned with its parent"):
        opened(made)
