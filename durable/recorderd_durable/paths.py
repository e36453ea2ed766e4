"""The files and folders that the hook and the daemon must both find."""

import os

from recorderd_format.native import sha256

SOCKET_NAME = "recorderd.sock"
SPOOL_NAME = "spool.jsonl"
LOSSES_NAME = "lost.jsonl"
KEY_NAME = "fingerprint.key"
JOURNAL_MARKER = ".hiveloom-trace-root"  # in each trace folder
POLICY_IN_PROJECT = ".claude/hive-admission.json"

# In the data folder
KEYS_DIR = "keys"
HOOK_DIR = "hook"  # of hooks that report to the user's own daemon; a socket's has a suffix
LOG_NAME = "recorderd.log"


def default_data_dir() -> str:
    state = os.environ.get("XDG_STATE_HOME", "")
    return os.path.join(state if os.path.isabs(state) else os.path.expanduser("~/.local/state"), "recorderd")


def given_or_env(given: str | None, variable: str) -> str:
    """None means the variable's value. An empty string means unset, whatever the environment says."""
    return os.environ.get(variable, "") if given is None else given


class HookPaths:
    """Where a hook sends events, and where it keeps its spool and its fingerprint key."""

    def __init__(self, socket: str | None = None, hook_dir: str | None = None, data_dir: str | None = None) -> None:
        socket = given_or_env(socket, "HIVE_RECORDER_SOCKET")
        self.on_demand = not socket
        # With a socket configured, HIVE_RECORDER_DIR is the daemon's, and may well be another user's.
        self.data_dir = (self.on_demand and given_or_env(data_dir, "HIVE_RECORDER_DIR")) or default_data_dir()
        self.socket = socket or os.path.join(self.data_dir, SOCKET_NAME)

        hook_dir = given_or_env(hook_dir, "HIVE_HOOK_DIR")
        # A spool of its own for each socket, or one recorder's events would be delivered to another.
        suffix = "" if self.on_demand else f"-{sha256(os.fsencode(os.path.abspath(socket))).hexdigest()[:12]}"
        self.hook_dir = hook_dir or os.path.join(self.data_dir, HOOK_DIR + suffix)
        self.key_file = os.path.join(hook_dir or os.path.join(self.data_dir, KEYS_DIR), KEY_NAME)
