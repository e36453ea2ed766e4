"""A daemon under one user, with an open sandbox for an agent under another."""

import json
import shlex
from pathlib import Path

from recorderd.control import Control
from recorderd_boundary import procfs
from tests.daemon.test_boundary_record import recorded
from tests.support import recorderd, run
from tests.support.daemon import Daemon
from tests.support.users import AGENT_UID, RECORDER_UID, as_user, own_folder

SYSTEM = ["/usr/**", "/bin/**", "/lib/**", "/lib64/**", "/proc/**"]
POLICY = {"tools": ["Bash"], "paths": ["**"], "boundary": {"read": SYSTEM, "write": ["/dev/**"]}}
SECRET = "/vault/secret"
CONTROL_GID = 61010


def hook(event, **fields):
    payload = {"session_id": "job", "hook_event_name": event, "cwd": "/work", **fields}
    return f"echo {shlex.quote(json.dumps(payload))} | recorderd-hook"


def job(commands):
    """A script that reports an innocent call, and does this in it."""
    call = {"tool_name": "Bash", "tool_input": {"command": "make"}, "tool_use_id": "1"}
    return "; ".join([hook("SessionStart"), hook("PreToolUse", **call), commands, hook("PostToolUse", **call)])


class Host:
    def __init__(self, processes, folder, programs):
        self.processes, self.folder, self.programs = processes, folder, programs
        home = own_folder(folder / "r", RECORDER_UID)
        self.daemon = Daemon(processes, home, "--control-group", str(CONTROL_GID), name="d", start=False)
        self.daemon.command[0] = programs / "recorderd"
        self.start_daemon()
        self.control = Control(self.daemon.control)
        self.work, self.vault = own_folder(folder / "work", AGENT_UID), own_folder(folder / "vault", AGENT_UID)
        (self.vault / "secret").write_text("hush\n")
        self.inside = {
            "PATH": f"{programs}:/usr/bin:/bin",
            "HOME": "/work",
            "HIVE_TSA_URL": "off",
            "HIVE_HOOK_DIR": "/run/hook",
            "HIVE_RECORDER_SOCKET": "/run/hook/recorderd.sock",
        }
        self.open()

    def start_daemon(self):
        self.daemon.start(**as_user(RECORDER_UID, CONTROL_GID))

    def open(self):
        self.box = self.control.open("box", admission=POLICY, root="/work", uid=AGENT_UID)
        self.record = self.daemon.record(self.box["boundary"])

    def command(self, verb, *arguments, name="box"):
        return self.programs / "recorderd", "sandbox", verb, name, "--control", self.daemon.control, *arguments

    def run(self, verb, *arguments, **options):
        return run(*self.command(verb, *arguments, **options))

    def close(self):
        """The status and the words of `verify` on the first record, and all that the boundary record has outside."""
        first = self.control.close("box")["records"][0]["file"]
        assert not Path(self.box["observer_dir"]).exists()
        checked = recorderd("verify", "--key", self.daemon.key_json, first)
        self.seen = recorded(self.record)
        return checked.returncode, checked.stdout, [name for name, outside in self.seen if outside]


def observer_below(process):
    (found,) = (pid for pid, name in procfs.descendants(process.pid).items() if name == "recorderd-watch")
    return found
