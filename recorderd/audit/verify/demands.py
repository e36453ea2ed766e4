"""What the one who checks asks of a record, beyond its being consistent."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recorderd.audit.verify.outages import AUTHORITIES, WITNESSES, Outage
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_format.successions import RecorderIdentity


@dataclass(frozen=True, kw_only=True)
class Demands:
    """Each field is a flag of `recorderd verify`. `strict` turns on those that it implies."""

    keys: Sequence[RecorderIdentity] = ()
    witness_keys: Collection[str] = ()
    key_files: Sequence[Path] = ()  # where the pins were read, to warn of any that came with the record
    admission: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None  # a policy, or several to match one of
    strict: bool = False
    require_pq: bool = False
    require_end: bool = False
    require_witness: bool = False
    min_witnesses: int = 0
    full_coverage: bool = False
    max_lag: float | None = None  # seconds
    outages: Sequence[Outage] = ()  # accepted ones, which the lag does not run in
    require_timestamp: bool = False
    ca_file: Path | None = None
    statements: Path | None = None  # in place of the file beside the record
    timestamps: Path | None = None
    proofs: Path | None = None
    ask_witness: Sequence[str] = ()
    witness_token: str | None = None

    def __post_init__(self) -> None:
        if self.outages and not self.strict and self.max_lag is None:
            raise BadData("--accept-outage needs --strict or --max-lag: without a lag, nothing is late")
        for outage in self.outages:
            if outage.party not in (WITNESSES, AUTHORITIES, *self.witness_keys):
                raise BadData(f"--accept-outage names the witness {outage.party}, which no --witness-key pins")
        if not self.strict:
            return
        if not (self.keys and self.witness_keys):
            raise BadData("--strict needs --key and --witness-key: a forger can make keys too")
        for implied in ("require_end", "require_witness", "full_coverage", "require_timestamp"):
            object.__setattr__(self, implied, True)
        if self.max_lag is None:
            object.__setattr__(self, "max_lag", limits.STRICT_LAG_SECONDS)

    @property
    def policies(self) -> Sequence[Mapping[str, Any]]:
        return [self.admission] if isinstance(self.admission, Mapping) else self.admission or ()

    @property
    def witnesses_needed(self) -> int:
        one = self.require_witness or self.full_coverage or self.witness_keys
        return max(self.min_witnesses, 1 if one else 0)

    @property
    def lag_ms(self) -> float | None:
        return None if self.max_lag is None else self.max_lag * 1000
