"""What an orchestrator, or the user of `run`, is told about records that have just been closed."""

from typing import Any

from recorderd.audit import check_record
from recorderd.folder import DataFolder


def outcomes(folder: DataFolder, names: list[str]) -> list[dict[str, Any]]:
    """The checker's own verdicts, as `verify --json` prints them. It must not fork, since the daemon has threads."""
    return [check_record(folder.records / name, parallel=False).as_json() for name in names]
