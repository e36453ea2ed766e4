"""The keys and the policy that a checker brings along. A key is given as a file or as itself."""

import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.storage import Storage
from recorderd_durable.files import read_file
from recorderd_format import limits, successions
from recorderd_format.admission import read_policy
from recorderd_format.errors import BadData, Prefixed
from recorderd_format.key_json import KeyJson
from recorderd_format.signing import PqPublicKey, PublicKey
from recorderd_format.successions import RecorderIdentity

StrPath = str | os.PathLike[str]


def recorder_key(source: StrPath) -> RecorderIdentity:
    fields = _key_fields(source, "public_key")
    if (pq_key := fields.get("pq_public_key")) is not None:
        with Prefixed(f"pq_public_key in {os.fspath(source)} is "):
            PqPublicKey(pq_key)
    return RecorderIdentity(fields["public_key"], pq_key)


def witness_key(source: StrPath) -> str:
    return str(_key_fields(source, "witness_key")["witness_key"])


def with_successors(pinned: Sequence[RecorderIdentity], key_jsons: Sequence[StrPath]) -> list[RecorderIdentity]:
    def follow(data: bytes) -> list[RecorderIdentity]:
        # Of two pins of one key the last is followed, so that is the one with an ML-DSA key.
        ordered = sorted(trusted, key=lambda pin: bool(pin.pq_public_key))
        return [*dict.fromkeys([*trusted, *successions.follow(ordered, KeyJson(data).successions)])]

    trusted = list(pinned)
    for _ in key_jsons:  # one file may go on from a key that a later one leads to
        for key_json in key_jsons:
            trusted = read_file(key_json, limits.KEY_FILE_BYTES, follow)
    return trusted


def read_policy_file(path: StrPath) -> dict[str, Any]:
    return read_file(path, limits.POLICY_BYTES, read_policy)


def pin_warnings(record: str, demands: Demands, storage: Storage) -> Iterator[str]:
    folder = os.path.dirname(os.path.abspath(record))
    if near := ", ".join(str(file) for file in demands.key_files if _beside(folder, file)):
        yield f"A pinned key lies beside the record ({near}). If they came together, it proves nothing."
    if not demands.keys and storage.size(key := os.path.join(os.path.dirname(record), "key.json")) is not None:
        if ".zip/" in key.lower():  # once, and not for each of an archive's packs
            yield "A pack holds a key.json, which is no pin: a key counts only when --key names it."
        else:
            yield f"{key} lies beside the record and is no pin: a key counts only when --key names it."


@lru_cache(maxsize=64)
def _beside(folder: str, file: Path) -> bool:
    """Whether `file` is in a folder of records, or in the `keys/` that a data folder has next to it."""
    records = Path(folder).resolve()
    return file.resolve().parent in (records, records.parent / "keys")


def _key_fields(source: StrPath, name: str) -> dict[str, Any]:
    def read(data: bytes) -> dict[str, Any]:
        text = data.decode("utf-8-sig", "replace").strip()
        fields = KeyJson(data).fields if "{" in text else {name: text}  # a witness's file has the same form
        if name not in fields:
            raise BadData(f"it has no \"{name}\"; --key takes a recorder's key, and --witness-key a witness's")
        with Prefixed("the key is "):
            PublicKey(fields[name])
        return fields

    # The key itself wins, or a file of that name among the records would replace the pin.
    text = os.fspath(source).strip()
    try:
        PublicKey(text)
    except BadData as error:
        if not os.path.exists(source):
            raise BadData(f"{text} is no file, and no key: {error}") from None
        return read_file(source, limits.KEY_FILE_BYTES, read)
    return {name: text}
