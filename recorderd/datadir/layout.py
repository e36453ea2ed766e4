"""The data folder's layout. `keys/` and `records/` are the format's own, so another recorder's can be taken over."""

import os
import re
from pathlib import Path

from recorderd_durable.paths import HOOK_DIR, KEY_NAME, KEYS_DIR, LOG_NAME, RUNS_DIR, SOCKET_NAME, default_data_dir
from recorderd_format import names

KEY_JSON = "key.json"
MOUNTS = "mounts"  # beside the control socket: the sandboxes' hook folders, which agents write

# In a folder under `runs/`
RUN_LOCK = "run.lock"
RUN_ATTESTERS = "attesters"
RUN_POLICY = "admission.json"
RUN_ROOT = "root"
RUN_RESIDENT = "resident"  # a spool that counts one loss, unless the resident hook has lasted to the end
RUN_BOUNDARY = "boundary"  # the session id of its boundary record

# In a folder under `runs/` or `sandboxes/`, until the run or sandbox is closed: the names of its sessions' records
MANIFEST = "records"
BOUNDARY_MANIFEST = "boundary-records"  # a run's stays

OBSERVER_SPOOL_SUFFIX = ".spool"


class DataFolder:
    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self.root = Path(root or os.environ.get("HIVE_RECORDER_DIR") or default_data_dir()).absolute()
        self.records = self.root / "records"
        self.keys = self.root / KEYS_DIR
        self.key_json = self.keys / KEY_JSON
        self.fingerprint_key = self.keys / KEY_NAME
        self.archived_sandbox_keys = self.keys / "sandboxes" / "archived.keys"
        self.ledger = self.root / "ledger"  # what has been archived
        self.ledger_db = self.ledger / "archived.db"
        self.torn = self.root / "torn"  # what crashes left of a last line
        self.unvouched = self.root / "unvouched"  # marks records that may still lack a statement or token
        self.open = self.root / "open"  # marks records that are not closed yet
        self.closed = self.root / "closed"  # marks records that were closed, so that they can be moved away
        self.moved = self.root / "moved"  # for a while, the delivery ids of each record that `move` has taken
        self.sandboxes = self.root / "sandboxes"
        self.observers = self.root / "observers"  # a folder of spools for each observed sandbox
        self.runs = self.root / RUNS_DIR
        self.bad_policies = self.root / "bad-policies"  # for each project whose policy was refused: its path and why
        self.hook_dir = self.root / HOOK_DIR
        self.journal = self.root / "journal"
        self.sandbox_journals = self.root / "sandbox-journals"  # what agents wrote in their hook folders
        self.projects = self.root / "projects"  # the project of each record
        self.log = self.root / LOG_NAME
        self.socket = self.root / SOCKET_NAME
        self.control = self.root / "control.sock"

    def allow_traversal(self) -> None:
        """Lets other users reach what is meant for them. All else in the folder is private by its own mode."""
        self.root.chmod(self.root.stat().st_mode | 0o011)

    def default_journal(self) -> Path:
        """What `--journal` means with no folder after it."""
        return Path(os.environ.get("HIVE_JOURNAL") or self.journal).absolute()

    def sandbox_key(self, sandbox_id: str) -> Path:
        """The recorder's copy of a sandbox's fingerprint key. The id may come from a record, so it is not trusted."""
        return self.keys / "sandboxes" / f"{re.sub('[^0-9a-f]', '', sandbox_id)}.key"


def is_record(name: str) -> bool:
    return name.endswith(names.RECORD_SUFFIX) and not name.endswith(names.COMPANION_SUFFIXES)


def companion(record: str | os.PathLike[str], suffix: str) -> str:
    """The path of a record's statements, timestamps or proofs."""
    return os.fspath(record).removesuffix(names.RECORD_SUFFIX) + suffix
