"""A witness's key and token, and the files in its folder that hold them."""

import hmac
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from recorderd_durable import files
from recorderd_format.errors import BadData
from recorderd_format.names import STATEMENT_VERSION
from recorderd_format.signing import SEED_BYTES, SigningKey
from recorderd_witness.config import WitnessConfig, read_seed, read_text
from recorderd_witness.protocol import PUBLIC_FILE, SEED_FILE, TOKEN_FILE
from recorderd_witness.store import WitnessStore


class WitnessCredentials(NamedTuple):
    key: SigningKey
    token: str

    def public_fields(self) -> dict[str, Any]:
        return {"format": STATEMENT_VERSION, "alg": "Ed25519", "witness_key": self.key.public_key, "memory": True}


async def load_credentials(folder: Path, config: WitnessConfig, store: WitnessStore) -> WitnessCredentials:
    """Makes a seed on the first start. The database never holds the seed: whoever can read it still cannot sign."""
    seed, seed_file = config.seed, folder / SEED_FILE
    if not seed and not await store.witness_key() and not seed_file.exists():
        files.create(seed_file, f"{os.urandom(SEED_BYTES).hex()}\n".encode())
    if not seed and seed_file.exists():
        seed = read_seed(read_text(seed_file), seed_file)
    if not seed or not await store.claim((key := SigningKey(seed)).public_key):
        raise BadData(
            f"this memory belongs to the witness key {await store.witness_key()}; give that key's seed"
            f" (its {SEED_FILE}) with --seed-file or WITNESS_ED25519_SEED, or use a new folder and database"
        )
    # Derived, so that replicas that share a seed share a token.
    token = config.token or hmac.new(seed, b"recorderd witness token", "sha256").hexdigest()
    credentials = WitnessCredentials(key, token)
    _publish(folder / PUBLIC_FILE, json.dumps(credentials.public_fields(), indent=2), 0o644)
    if not config.token:
        _publish(folder / TOKEN_FILE, credentials.token, 0o600)
    return credentials


def _publish(path: Path, text: str, mode: int) -> None:
    """Left alone when it is right, so that a witness on a full disk can still start and be read."""
    data = f"{text}\n".encode()
    if not path.exists() or path.read_bytes() != data:
        files.replace(path, data, mode)
