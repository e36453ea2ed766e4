"""Reads and writes `key.json`, which publishes a recorder's keys and the successions that led to them."""

import json
from collections.abc import Sequence
from typing import Any

from recorderd_format.canonical import parse
from recorderd_format.errors import BadData
from recorderd_format.names import LINE_VERSION
from recorderd_format.signing import PQ_ALGORITHM, key_id
from recorderd_format.successions import RecorderIdentity

_NOTE = "No secret is in this file. An auditor pins it with `recorderd verify --key`."


class KeyJson:
    """Each part raises `BadData` only when it is asked for, since a checker may need just one of them."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        fields = parse(data)
        self.fields: dict[str, Any] = fields if isinstance(fields, dict) else {"successions": None}

    @property
    def identity(self) -> RecorderIdentity:
        if not isinstance(self.fields.get("public_key"), str):
            raise BadData("it has no public_key")
        return RecorderIdentity(self.fields["public_key"], self.fields.get("pq_public_key"))

    @property
    def successions(self) -> list[Any]:
        if not isinstance(listed := self.fields.get("successions", []), list):
            raise BadData('not a key.json, which lists "successions"')
        return listed


def encode(identity: RecorderIdentity, successions: Sequence[object] = (), *, brief: bool = False) -> bytes:
    """`brief` leaves out the fields that no checker reads."""
    fields = {
        "format": LINE_VERSION,
        "alg": "Ed25519",
        "public_key": identity.public_key,
        "key_id": key_id(identity.public_key),
        "pq_alg": None if brief or not identity.pq_public_key else PQ_ALGORITHM,
        "pq_public_key": identity.pq_public_key,
        "note": None if brief else _NOTE,
        "successions": successions or None,
    }
    return json.dumps({name: value for name, value in fields.items() if value is not None}, indent=2).encode() + b"\n"
