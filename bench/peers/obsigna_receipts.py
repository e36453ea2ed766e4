"""Runs in the peers' environment: `write DATABASE COUNT` or `verify DATABASE`. Prints receipts a second."""

import sys
import time
from pathlib import Path

import obsigna

CHAIN = "session"


def write(database: str, count: int) -> None:
    keys, store, previous = obsigna.generate_key_pair(), obsigna.open_store(database), None
    Path(f"{database}.pub").write_text(keys.public_key)
    for number in range(1, count + 1):
        unsigned = obsigna.create_receipt(
            obsigna.CreateReceiptInput(
                issuer=obsigna.Issuer(id="did:agent:bench"),
                principal=obsigna.Principal(id="did:user:bench"),
                action=obsigna.ActionInput(type="filesystem.file.read", risk_level="low"),
                outcome=obsigna.Outcome(status="success"),
                chain=obsigna.Chain(sequence=number, previous_receipt_hash=previous, chain_id=CHAIN),
            )
        )
        receipt = obsigna.sign_receipt(unsigned, keys.private_key, "did:agent:bench#key-1")
        previous = obsigna.hash_receipt(receipt)
        store.insert(receipt, previous)


def verify(database: str) -> int:
    result = obsigna.verify_stored_chain(obsigna.open_store(database), CHAIN, Path(f"{database}.pub").read_text())
    if not result.valid:
        sys.exit("the chain is broken")
    return result.length


started = time.perf_counter()
if sys.argv[1] == "write":
    write(sys.argv[2], done := int(sys.argv[3]))
else:
    done = verify(sys.argv[2])
print(done / (time.perf_counter() - started))
