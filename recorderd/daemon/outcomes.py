"""What an orchestrator, or the user of `run`, is told about records that have just been closed."""

import os
from pathlib import Path
from typing import Any

from recorderd.audit import Demands
from recorderd.audit.verify.verifier import verify_record
from recorderd.datadir.layout import DataFolder
from recorderd_format.names import BOUNDARY_PREFIX

# Statements and tokens were checked as they came, and whose to trust is the auditor's to say.
_LINES_ALONE = Demands(statements=Path(os.devnull), timestamps=Path(os.devnull), proofs=Path(os.devnull))


def outcomes(folder: DataFolder, names: list[str]) -> list[dict[str, Any]]:
    """The checker's word on each record's lines. It must not fork, since the daemon has threads."""
    verdicts = (verify_record(str(folder.records / name), _LINES_ALONE, parallel=False).as_json() for name in names)
    return [
        {key: verdict[key] for key in ("file", "ok", "first_failure", "entries", "summary")}
        | {"boundary": name.startswith(BOUNDARY_PREFIX)}
        for name, verdict in zip(names, verdicts, strict=True)
    ]
