"""The checker's way into RFC 3161, in a module of its own because importing that takes longer than most checks."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from recorderd_format.errors import BadData
from recorderd_tsa.token import check_token, load_roots


@lru_cache(maxsize=1)  # a folder's records share the roots, and the chains that were built from them
def token_check(ca_file: Path | None) -> Callable[[bytes, bytes], tuple[str, int, bool]]:
    roots = load_roots(ca_file)

    def check(der: bytes, digest: bytes) -> tuple[str, int, bool]:
        try:
            token, trusted = check_token(der, digest, roots), True
        except BadData:  # raises again unless the root was the only fault
            token, trusted = check_token(der, digest, None), False
        return token.signer, token.time_ms, trusted

    return check
