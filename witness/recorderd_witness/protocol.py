"""The paths, headers, file names and listings that the witness and its client share."""

from typing import Any, NamedTuple, Self

from recorderd_format.errors import BadData
from recorderd_format.lines import format_time, parse_time
from recorderd_format.statements import is_sha256

PATH = "/v1/witness"
REMEMBERED_HEADER = "x-witness-remembered"

# In a witness's folder
PUBLIC_FILE = "witness.json"
SEED_FILE = "witness.seed"
TOKEN_FILE = "witness.token"


class WitnessedSession(NamedTuple):
    """When a witness first and last signed for a session, and the highest count with its head."""

    session_fp: str
    first_ms: int
    last_ms: int
    lines: int
    head: str

    def fields(self) -> dict[str, Any]:
        return {
            "session_fp": self.session_fp,
            "first_at": format_time(self.first_ms),
            "last_at": format_time(self.last_ms),
            "count": self.lines,
            "head": self.head,
        }

    @classmethod
    def read(cls, fields: object) -> Self:
        if not isinstance(fields, dict) or not is_sha256(fields.get("session_fp")):
            raise BadData("it has no session_fp")
        if type(fields.get("count")) is not int or not is_sha256(fields.get("head")):
            raise BadData("it has no count and head")
        first_ms, last_ms = parse_time(fields.get("first_at")), parse_time(fields.get("last_at"))
        return cls(fields["session_fp"], first_ms, last_ms, fields["count"], fields["head"])
