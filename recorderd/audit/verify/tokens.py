"""Reads timestamp tokens. It is imported only for a record that has some, since that takes longer than most checks."""

import base64
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from recorderd.audit.verify.evidence import Attestation
from recorderd.audit.verify.reading import parse_line
from recorderd_format import names
from recorderd_format.errors import BadData
from recorderd_format.statements import is_sha256
from recorderd_tsa.roots import Roots
from recorderd_tsa.token import check_token


@lru_cache(maxsize=1)  # a folder's records share the roots, and the chains that were built from them
def token_reader(ca_file: Path | None) -> Callable[[bytes], Attestation | str]:
    roots = Roots(ca_file)

    def read(raw: bytes) -> Attestation | str:
        try:
            line = parse_line(raw)
            count, head = line.get("count"), line.get("head")
            if line.get("v") != names.TIMESTAMP_VERSION or type(count) is not int or count < 1 or not is_sha256(head):
                raise BadData(f"not a {names.TIMESTAMP_VERSION} line")
            der, digest = base64.b64decode(str(line.get("token")), validate=True), bytes.fromhex(line["head"])
            try:
                token, trusted = check_token(der, digest, roots), True
            except BadData:  # raises again unless the root was the only fault
                token, trusted = check_token(der, digest, None), False
        except ValueError as error:
            return f"does not hold: {error}"
        return Attestation(token.signer, count, line["head"], token.time_ms, countable=trusted)

    return read
