"""The checker: `check_record(path, Demands(...))` gives a `Verdict`. The gates are in `gates` and `vouching`."""

from recorderd.audit.check import check_record
from recorderd.audit.demands import Demands
from recorderd.audit.failure import Failure
from recorderd.audit.pins import read_policy_file, recorder_key, witness_key
from recorderd.audit.reading import read_lines
from recorderd.audit.verdict import Verdict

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
