"""What the processes that write one session's journal share: its lock, and the secrets seen. The hook imports this."""

from __future__ import annotations

import os

from recorderd_durable import files
from recorderd_durable.linefile import LineFile
from recorderd_journal.redaction.seen_secrets import SeenSecrets

_SEEN_SECRETS = "met"


def locked(path: str, wait: float) -> LineFile:
    while True:
        file = LineFile(path, wait=wait)
        if file.status().st_nlink:
            return file
        file.close()  # it was pruned while we waited


def stored_secrets(store: str) -> bytes:
    """As `SeenSecrets` takes them."""
    try:
        with open(os.path.join(store, _SEEN_SECRETS), "rb", buffering=0) as file:
            return file.read().rpartition(b"\n")[0]
    except FileNotFoundError:
        return b""


def inherit_secrets(parent_store: str, store: str) -> None:
    """For a fork, whose conversation holds all that was removed from its parent's."""
    if known := stored_secrets(parent_store):
        files.make_dir(store)
        files.create(os.path.join(store, _SEEN_SECRETS), known + b"\n")


def keep_secrets(seen: SeenSecrets, store: str) -> None:
    """Under the journal's lock, and before the line is written, or after a crash a secret could get through."""
    if seen and seen.unsaved:
        files.make_dir(store)
        with LineFile(os.path.join(store, _SEEN_SECRETS)) as file:
            file.cut_torn_tail()
            file.append(b"\n".join([*seen.unsaved, b""]))
            file.sync()
