"""Reads timestamp tokens, plain or with a proof.

It is imported only for a record that has some, since that takes longer than most checks.
"""

import base64
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

from recorderd.audit.verify.evidence import Attestation
from recorderd.audit.verify.reading import parse_line
from recorderd_format import merkle, names
from recorderd_format.errors import BadData, Prefixed
from recorderd_format.statements import is_sha256
from recorderd_tsa.roots import Roots
from recorderd_tsa.token import Token, Untrusted, check_token

_BATCHES = 16_384  # whose tokens are remembered as sound


class TokenReader:
    def __init__(self, ca_file: Path | None) -> None:
        self._roots = Roots(ca_file)
        self._batches: dict[bytes, tuple[Token, bool]] = {}  # by the hash of imprint and token

    def token(self, raw: bytes) -> Attestation | str:
        return self._read(raw, names.TIMESTAMP_VERSION)

    def proof(self, raw: bytes) -> Attestation | str:
        return self._read(raw, names.PROOF_VERSION)

    def _read(self, raw: bytes, version: str) -> Attestation | str:
        try:
            line = parse_line(raw)
            count = line.get("count")
            if line.get("v") != version or type(count) is not int or count < 1 or not is_sha256(line.get("head")):
                raise BadData(f"not a {version} line")
            der, head = base64.b64decode(str(line.get("token")), validate=True), bytes.fromhex(line["head"])
            if version == names.PROOF_VERSION:
                token, trusted = self._check_batch(der, merkle.batch_imprint(merkle.proven_root(head, line)))
            else:
                token, trusted = self._check(der, head)
        except ValueError as error:
            return f"does not hold: {error}"
        return Attestation(token.signer, count, line["head"], token.time_ms, countable=trusted)

    def _check_batch(self, der: bytes, imprint: bytes) -> tuple[Token, bool]:
        """Many records share the token, and it is checked once."""
        if (key := sha256(imprint + der).digest()) not in self._batches:
            if len(self._batches) >= _BATCHES:
                self._batches.clear()
            with Prefixed("the token is no sound one for the tree that this head and path lead to: "):
                self._batches[key] = self._check(der, imprint)
        return self._batches[key]

    def _check(self, der: bytes, digest: bytes) -> tuple[Token, bool]:
        """The token, and whether its root is trusted."""
        try:
            return check_token(der, digest, self._roots), True
        except Untrusted as untrusted:
            return untrusted.token, False


# A folder's records share the roots, the chains that were built from them, and the batches' tokens.
token_reader = lru_cache(maxsize=1)(TokenReader)
