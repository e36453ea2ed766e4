"""A project, and sessions in it that are reported as a runtime's hooks report them."""

import os
import subprocess
import uuid
from contextlib import contextmanager

from click.testing import CliRunner

from recorderd.cli.main import main
from recorderd_hook.reporter import Reporter
from recorderd_hook.settings import HookSettings
from recorderd_journal.snapshots.history import read_snapshots, snapshot_at
from recorderd_journal.snapshots.objects import restore


def files_in(folder, *, skip=(".git",)):
    """Each file's bytes and whether it may be run, and each link's target."""
    found = {}
    for path in folder.rglob("*"):
        if set(skip).isdisjoint((name := path.relative_to(folder)).parts):
            if path.is_symlink():
                found[str(name)] = os.readlink(path)
            elif path.is_file():
                found[str(name)] = path.read_bytes(), bool(path.stat().st_mode & 0o100)
    return found


class Project:
    def __init__(self, daemon, folder):
        self.daemon, self.folder, self.traces = daemon, folder, folder / "traces"
        self.root, self.home = folder / "project", folder / "home"
        self.root.mkdir()
        self.home.mkdir()
        (self.home / ".gitconfig").write_text("[user]\nname = A\nemail = a@example.com\n[init]\ndefaultBranch = main\n")
        self.env = {"HOME": str(self.home), "PATH": os.defpath}

    def sh(self, script, cwd=None, given=None):
        done = subprocess.run(
            ["bash", "-ec", script], cwd=cwd or self.root, env=self.env, input=given, capture_output=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    def session(self, root=None):
        return Session(self, root or self.root)

    def command(self, *args):
        options = "--dir", self.daemon.data, "--journal", self.traces
        key = "--fingerprint-key", self.daemon.hook_dir / "fingerprint.key"
        return CliRunner().invoke(main, list(map(str, (*args, *options, *key))), catch_exceptions=False)


class Session:
    def __init__(self, project, root):
        self.project, self.root, self.id = project, root, str(uuid.uuid4())
        self.journal, self.record = project.traces / f"{self.id}.jsonl", project.daemon.record(self.id)
        self.env = project.daemon.hook_env | project.env
        self.env |= {"HIVE_JOURNAL": str(project.traces), "HIVE_PROJECT_DIR": str(root)}
        self.calls = 0

    def payload(self, name, **fields):
        return {"session_id": self.id, "cwd": str(self.root), "hook_event_name": name, **fields}

    def send(self, name, **fields):
        reporter = Reporter(HookSettings(environment=self.env))
        reporter.report(self.payload(name, **fields))
        reporter.close()
        return self

    def prompt(self):
        return self.send("UserPromptSubmit", prompt="go")

    @contextmanager
    def calling(self, tool="Bash", **given):
        self.calls += 1
        call = {"tool_name": tool, "tool_input": given or {"command": "true"}, "tool_use_id": f"call{self.calls}"}
        self.send("PreToolUse", **call)
        yield
        self.send("PostToolUse", **call, tool_response="")

    def call(self, script):
        with self.calling():
            return self.project.sh(script, self.root)

    def snapshots(self):
        return read_snapshots(self.journal)

    def restored(self, seq=10**9):
        """The files, and what was left out."""
        target = self.project.folder / f"restored-{uuid.uuid4()}"
        left_out = restore(snapshot_at(self.journal, seq), target)
        return files_in(target, skip=()), left_out
