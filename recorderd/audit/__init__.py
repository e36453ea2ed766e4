"""The checker: `check_record(path, Demands(...))` gives a `Verdict`. The gates are in `gates` and `attestations`."""

from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import Failure
from recorderd.audit.verify.pins import read_policy_file, recorder_key, witness_key
from recorderd.audit.verify.reading import read_lines
from recorderd.audit.verify.verdict import Verdict
from recorderd.audit.verify.verifier import check_record

__all__ = [
    "Demands",
    "Failure",
    "Verdict",
    "check_record",
    "read_lines",
    "read_policy_file",
    "recorder_key",
    "witness_key",
]
