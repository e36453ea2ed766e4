"""Writes one pack of records, with the public keys, and sends it to the archive."""

import hashlib
import socket
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from recorderd.audit.packs.layout import pack_name, write_pack
from recorderd.audit.packs.stores import Store
from recorderd.datadir.keys import read_public
from recorderd.datadir.layout import KEY_JSON, DataFolder
from recorderd.fleet.archive.ledger import ArchiveLedger
from recorderd.fleet.archive.record_files import MALFORMED, RecordFiles, read_ends
from recorderd_format import key_json
from recorderd_format.lines import format_time, now_ms
from recorderd_format.signing import key_id
from recorderd_format.successions import RecorderIdentity


def pack(folder: DataFolder, ledger: ArchiveLedger, store: Store, records: list[RecordFiles]) -> list[str]:
    """Returns the names of those that are in it. One that changed since it was checked is left out."""
    while records := _unchanged(folder, records):
        with tempfile.TemporaryFile() as file:  # it has no name, so a kill leaves nothing behind
            try:
                recorder = _write(file, folder, records)
            except (FileNotFoundError, *MALFORMED):
                if _unchanged(folder, records) == records:
                    raise
                continue
            if _unchanged(folder, records) != records:
                continue
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            name = pack_name(recorder, now_ms(), digest)
            ledger.add_pack(name, file.tell(), digest, {each.name: each.size for each in records})
            # The name is taken if the store did a request whose answer was lost. Reading back will tell.
            store.create(name, Path(f"/proc/self/fd/{file.fileno()}"))
            break
    return [each.name for each in records]


def _unchanged(folder: DataFolder, records: list[RecordFiles]) -> list[RecordFiles]:
    return [each for each in records if RecordFiles.of(folder, each.name) == each]


def _write(file: IO[bytes], folder: DataFolder, records: list[RecordFiles]) -> str:
    """Returns the recorder's key id."""
    signers: dict[RecorderIdentity, None] = {}
    listed: list[dict[str, Any]] = []
    for each in records:
        first, ending = read_ends(folder, each.name)
        signers[RecorderIdentity(first["public_key"], first.get("pq_public_key"))] = None
        times = {"started": first["t"], "ended": format_time(ending.time_ms)}
        listed.append({"file": each.name, "session": first["session"], "key": key_id(first["public_key"]), **times})
        listed[-1] |= {"lines": ending.lines, "head": ending.head.hex()}
    current, successions = next(reversed(signers)), []
    with suppress(FileNotFoundError):
        published = read_public(folder.key_json)
        current, successions = published.identity, published.successions
    members = [member for each in records for member in each.members]
    keys = [(KEY_JSON, key_json.encode(current, successions)), *_earlier_keys(current, list(signers))]
    recorder = key_id(current.public_key)
    write_pack(file, [*members, *keys], {"recorder": recorder, "host": socket.gethostname(), "records": listed})
    return recorder


def _earlier_keys(current: RecorderIdentity, signers: list[RecorderIdentity]) -> Iterator[tuple[str, bytes]]:
    twice = {each.public_key for each in (current, *signers) if each.pq_public_key}
    documents = {}
    for signer in signers:
        suffix = "-before-ml-dsa" if signer.public_key in twice and not signer.pq_public_key else ""
        if signer != current:
            documents[f"key-{key_id(signer.public_key)}{suffix}.json"] = key_json.encode(signer)
    yield from documents.items()
