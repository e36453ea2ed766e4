"""Fuzz the token check and the authority: `python -m tests.fuzz.token -max_total_time=60`. Needs atheris."""

import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["recorderd_tsa", "asn1crypto"]):
    from recorderd_format.errors import BadData
    from recorderd_tsa.authority import Authority
    from recorderd_tsa.messages import query
    from recorderd_tsa.roots import Roots
    from recorderd_tsa.token import as_response, check_token

DIGEST = bytes(range(32))
REAL_TOKENS = Path(__file__).resolve().parents[3] / "shared/data/timestamps"


def main(folder):
    authority = Authority(folder / "tsa")
    roots, token = Roots(authority.root_pem), authority.issue(DIGEST, nonce=1)
    good = check_token(token, DIGEST, roots)
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate([token, query(DIGEST, 1), *map(Path.read_bytes, REAL_TOKENS.glob("*.tsr"))]):
        (corpus / str(number)).write_bytes(seed)

    def one_input(data):
        with warnings.catch_warnings(record=True) as shown, suppress(BadData):
            assert check_token(as_response(data), DIGEST, roots) == good, "a changed token passed"
        assert not shown, shown[0]
        authority.answer(data)

    atheris.Setup([*sys.argv, "-timeout=2", f"-artifact_prefix={tempfile.gettempdir()}/", str(corpus)], one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
