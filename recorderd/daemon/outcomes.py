"""What an orchestrator, or the user of `run`, is told about records that have just been closed."""

import os
from pathlib import Path
from typing import Any

from recorderd.audit import Demands
from recorderd.audit.verify.failure import Gate
from recorderd.audit.verify.linked import LinkedVerifier
from recorderd.audit.verify.verifier import verify_record
from recorderd.datadir.layout import DataFolder
from recorderd_format.names import BOUNDARY_PREFIX

# Statements and tokens were checked as they came, and whose to trust is the auditor's to say.
_LINES_ALONE = Demands(statements=Path(os.devnull), timestamps=Path(os.devnull), proofs=Path(os.devnull))


def outcomes(folder: DataFolder, names: list[str]) -> list[dict[str, Any]]:
    """The checker's word on each record's lines. It must not fork, since the daemon has threads."""
    return [_outcome(str(folder.records / name), name.startswith(BOUNDARY_PREFIX)) for name in names]


def _outcome(path: str, is_boundary: bool) -> dict[str, Any]:
    if is_boundary:  # with its sessions, since the gateway's calls are held against theirs
        verdict = LinkedVerifier(_LINES_ALONE).verify(path, parallel=False)
        verdict.failures = [failure for failure in verdict.failures if failure.gate != Gate.BOUNDARY]
    else:
        verdict = verify_record(path, _LINES_ALONE, parallel=False)
    said = verdict.as_json()
    outcome = {key: said[key] for key in ("file", "ok", "first_failure", "entries", "summary")}
    gateway = said["boundary"] and said["boundary"]["gateway"]
    return outcome | {"boundary": is_boundary} | ({"gateway": gateway} if gateway else {})
