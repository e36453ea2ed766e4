"""Which keys were one recorder's, by the successions in the key files that came with its records."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from recorderd.audit.verify.storage import Storage
from recorderd.datadir.layout import KEY_JSON
from recorderd_format import key_json, limits, successions
from recorderd_format.errors import BadData
from recorderd_format.signing import key_id


def rotations_in(key_files: Iterable[str], storage: Storage) -> Iterator[tuple[str, str]]:
    """Each old key, and the new one that it signed over to."""
    for name in key_files:
        with suppress(OSError, BadData), storage.open(name) as file:
            for entry in map(successions.checked, key_json.KeyJson(file.read(limits.KEY_FILE_BYTES)).successions):
                yield entry["from"], entry["to"]


def keys_until(key: str, record: str, storage: Storage) -> set[str]:
    """The record's key and those that led to it, as its pack, handover or data folder lists them."""
    above = os.path.dirname(folder := os.path.dirname(record))
    near = [os.path.join(above, "keys", KEY_JSON)]
    near += (os.path.join(place, name) for place in (folder, above) for name in (KEY_JSON, f"key-{key_id(key)}.json"))
    rotations, keys = list(rotations_in(filter(storage.size, near), storage)), {key}
    while earlier := {old for old, new in rotations if new in keys} - keys:
        keys |= earlier
    return keys
