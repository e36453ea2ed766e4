"""The files and folders that the hook and the daemon must both find."""

from __future__ import annotations

import os

from recorderd_format.native import sha256

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

SOCKET_NAME = "recorderd.sock"
SPOOL_NAME = "spool.jsonl"
LOSSES_NAME = "lost.jsonl"
KEY_NAME = "fingerprint.key"
JOURNAL_MARKER = ".hiveloom-trace-root"  # in each trace folder
POLICY_IN_PROJECT = ".claude/hive-admission.json"

# In the data folder
KEYS_DIR = "keys"
RUNS_DIR = "runs"  # holds the hook folder of each run
HOOK_DIR = "hook"  # of hooks that report to the user's own daemon; a socket's has a suffix
LOG_NAME = "recorderd.log"


def home(environment: Mapping[str, str]) -> str:
    if named := environment.get("HOME"):
        return named
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return "/"


def default_data_dir(environment: Mapping[str, str] = os.environ) -> str:
    state = environment.get("XDG_STATE_HOME", "")
    return os.path.join(state if os.path.isabs(state) else os.path.join(home(environment), ".local/state"), "recorderd")


def given_or_env(given: str | None, variable: str, environment: Mapping[str, str]) -> str:
    """None means the variable's value. An empty string means unset, whatever the environment says."""
    return environment.get(variable, "") if given is None else given


def instance_paths(data_dir: str, hook_dir: str, instance: str) -> tuple[str, str]:
    """The socket and the spool's folder of the on-demand daemon for one set of settings."""
    return os.path.join(data_dir, f"recorderd-{instance}.sock"), os.path.join(hook_dir, f"spool-{instance}")


class HookPaths:
    """Where a hook sends events, and where it keeps its spool and its fingerprint key."""

    def __init__(
        self,
        socket: str | None = None,
        hook_dir: str | None = None,
        data_dir: str | None = None,
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        socket = given_or_env(socket, "HIVE_RECORDER_SOCKET", environment)
        self.on_demand = not socket
        # With a socket configured, HIVE_RECORDER_DIR is the daemon's, and may well be another user's.
        named = self.on_demand and given_or_env(data_dir, "HIVE_RECORDER_DIR", environment)
        self.data_dir = named or default_data_dir(environment)
        self.socket = socket or os.path.join(self.data_dir, SOCKET_NAME)

        hook_dir = given_or_env(hook_dir, "HIVE_HOOK_DIR", environment)
        # A spool of its own for each socket, or one recorder's events would be delivered to another.
        suffix = "" if self.on_demand else f"-{sha256(os.fsencode(os.path.abspath(socket))).hexdigest()[:12]}"
        self.hook_dir = hook_dir or os.path.join(self.data_dir, HOOK_DIR + suffix)
        self.key_file = os.path.join(hook_dir or os.path.join(self.data_dir, KEYS_DIR), KEY_NAME)

    def own_folders(self) -> list[str]:
        """Under `run`, the data folder is known only as the one above the hook's."""
        above, name = os.path.split(os.path.dirname(self.hook_dir))
        is_a_runs = name == RUNS_DIR and os.access(os.path.join(above, KEYS_DIR, KEY_NAME), os.F_OK)
        return [self.data_dir, self.hook_dir, *([above] if is_a_runs else [])]
