"""What a recorder asks a witness to sign, and the statement that comes back."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from recorderd_format.canonical import canonical
from recorderd_format.errors import BadData
from recorderd_format.lines import format_time, parse_time
from recorderd_format.names import STATEMENT_VERSION
from recorderd_format.signing import PublicKey, SigningKey

_SHA256 = re.compile("[0-9a-f]{64}")


def is_sha256(value: object) -> bool:
    return isinstance(value, str) and _SHA256.fullmatch(value) is not None


class Head(NamedTuple):
    """A record of `lines` lines ends in the hash `head`."""

    recorder_key: str
    session_fp: str
    lines: int
    head: str

    @classmethod
    def read(cls, fields: Mapping[str, Any]) -> Self:
        key, count = fields.get("recorder_key"), fields.get("count")
        if not isinstance(key, str):
            raise BadData("recorder_key is not a string")
        if type(count) is not int or not 1 <= count <= 2**53:
            raise BadData("count is not an integer of at least 1")
        for name in ("session_fp", "head"):
            if not is_sha256(fields.get(name)):
                raise BadData(f"{name} is not 64 lower-case hex characters")
        return cls(key, fields["session_fp"], count, fields["head"])

    def fields(self) -> dict[str, Any]:
        return {
            "recorder_key": self.recorder_key,
            "session_fp": self.session_fp,
            "count": self.lines,
            "head": self.head,
        }

    def sign(self, key: SigningKey) -> str:
        """The request's `req_sig`."""
        return key.sign(canonical(self.fields()))

    def requested_by_recorder(self, req_sig: object) -> bool:
        return PublicKey(self.recorder_key).signed(canonical(self.fields()), req_sig)


def statement_body(head: Head, witness_key: str, at_ms: int) -> dict[str, Any]:
    """What a witness signs: every field of a statement but `sig`."""
    return {"v": STATEMENT_VERSION, **head.fields(), "witnessed_at": format_time(at_ms), "witness_key": witness_key}


class Statement(NamedTuple):
    """A witness's signed statement that it saw `head` at `at_ms`. `fields` is the statement as it is stored."""

    head: Head
    witness_key: str
    at_ms: int
    fields: dict[str, Any]

    @classmethod
    def sign(cls, head: Head, key: SigningKey, at_ms: int) -> Self:
        body = statement_body(head, key.public_key, at_ms)
        return cls(head, key.public_key, at_ms, {**body, "sig": key.sign(canonical(body))})

    @classmethod
    def checked(cls, fields: object) -> Self:
        """Raises `BadData` unless this is a statement signed by the witness that it names."""
        if not isinstance(fields, dict) or fields.get("v") != STATEMENT_VERSION:
            raise BadData(f"not a {STATEMENT_VERSION} statement")
        head = Head.read(fields)
        try:
            at_ms, key = parse_time(fields.get("witnessed_at")), PublicKey(fields.get("witness_key"))
        except BadData as error:
            raise BadData(f"witnessed_at or witness_key is {error}") from None
        body = {name: value for name, value in fields.items() if name != "sig"}
        if len(body) != 7:
            raise BadData("it has a field that no statement has")
        if not key.signed(canonical(body), fields.get("sig")):
            raise BadData("its signature is not that of the witness it names")
        return cls(head, fields["witness_key"], at_ms, fields)
