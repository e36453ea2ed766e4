"""A recorder's old key vouching for its next. `key.json` lists these under `successions`, oldest first."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from recorderd_format.errors import BadData
from recorderd_format.lines import format_time, signed_text
from recorderd_format.signing import PqPublicKey, PqSigningKey, PublicKey, SigningKey

VERSION = "recorderd.key-succession/1"


class RecorderIdentity(NamedTuple):
    """A recorder's public keys: Ed25519, and ML-DSA if it signs twice."""

    public_key: str
    pq_public_key: str | None = None


def sign(old: SigningKey, old_pq: PqSigningKey | None, new: RecorderIdentity, at_ms: int) -> dict[str, Any]:
    body = {"v": VERSION, "from": old.public_key, "to": new.public_key, "at": format_time(at_ms)}
    if old_pq:
        body["from_pq"] = old_pq.public_key
    if new.pq_public_key:
        body["to_pq"] = new.pq_public_key
    text = signed_text(body)
    return {**body, "sig": old.sign(text), **({"sig_pq": old_pq.sign(text)} if old_pq else {})}


def checked(entry: object) -> dict[str, str]:
    """An entry that its old Ed25519 key signed. That is enough to ask after the new key, and too little to trust it."""
    if not isinstance(entry, dict) or entry.get("v") != VERSION or not all(isinstance(v, str) for v in entry.values()):
        raise BadData(f"not a {VERSION} entry")
    try:
        old, _ = PublicKey(entry.get("from")), PublicKey(entry.get("to"))
    except BadData:
        raise BadData("a succession does not name its keys") from None
    if not old.signed(signed_text(entry), entry.get("sig")):
        raise BadData(f"the succession from {entry['from']} is not signed by that key")
    return entry


def follow(pinned: Iterable[RecorderIdentity], successions: Iterable[object]) -> list[RecorderIdentity]:
    """The pinned keys, then those that they vouch for. A forged succession from a trusted key raises `BadData`."""
    trusted = {identity.public_key: identity for identity in pinned}
    for entry in successions:
        if not isinstance(entry, dict) or entry.get("v") != VERSION:
            raise BadData(f"not a {VERSION} entry")
        if not all(isinstance(key, str) for key in (entry.get("from"), entry.get("to"), entry.get("to_pq", ""))):
            raise BadData("a succession does not name its keys")
        if old := trusted.get(entry["from"]):
            text = signed_text(entry)
            if not PublicKey(old.public_key).signed(text, entry.get("sig")) or (
                old.pq_public_key and not PqPublicKey(old.pq_public_key).signed(text, entry.get("sig_pq"))
            ):
                raise BadData(f"the succession from {old.public_key} is not signed by that key")
            trusted.setdefault(entry["to"], RecorderIdentity(entry["to"], entry.get("to_pq")))
    return list(trusted.values())
