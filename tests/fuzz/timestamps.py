"""Tokens, their certificates, the requests for them, and a file of roots."""

import warnings
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from recorderd_format.errors import BadData
from recorderd_tsa.authority import Authority
from recorderd_tsa.messages import query
from recorderd_tsa.roots import Roots
from recorderd_tsa.token import as_response, check_token
from tests.fuzz.target import target
from tests.support import SHARED

DIGEST = bytes(range(32))
made = SimpleNamespace()


def seeds():
    made.authority = authority = Authority(Path("authority"))
    made.roots, made.token = Roots(authority.root_pem), authority.issue(DIGEST, nonce=1)
    made.good = check_token(made.token, DIGEST, made.roots)
    yield from (made.token, query(DIGEST, 1), authority.root_pem.read_bytes())
    yield from map(Path.read_bytes, (SHARED / "data/timestamps").glob("*.tsr"))


@target(seeds)
def tokens_and_roots(data):
    with warnings.catch_warnings(record=True) as shown:
        with suppress(BadData):
            assert check_token(as_response(data), DIGEST, made.roots) == made.good, "a changed token passed"
        if b"BEGIN" in data:
            Path("roots.pem").write_bytes(data)
            with suppress(BadData):
                assert check_token(made.token, DIGEST, Roots(Path("roots.pem"))) == made.good
    assert not shown, shown[0]
    made.authority.answer(data)
