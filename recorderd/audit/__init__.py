"""The checker: `check_record(path, Demands(...))` gives a `Verdict`. To see how, start at `verify/verifier.py`."""

import os
from typing import Any

from recorderd.audit.render.sentences import with_remarks
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.linked import LinkedVerifier
from recorderd.audit.verify.outages import Outage
from recorderd.audit.verify.pins import read_policy_file, recorder_key, witness_key
from recorderd.audit.verify.reading import read_lines
from recorderd.audit.verify.verdict import Verdict

__all__ = [
    "Demands",
    "Outage",
    "Verdict",
    "check_record",
    "read_lines",
    "read_policy_file",
    "recorder_key",
    "witness_key",
]


def check_record(path: str | os.PathLike[str], demands: Demands = Demands(), **options: Any) -> Verdict:  # noqa: B008
    """Checks it and its boundary record, with the remarks in words. `options` are `LinkedVerifier.verify`'s."""
    return with_remarks(LinkedVerifier(demands).verify(os.fspath(path), **options), demands)
