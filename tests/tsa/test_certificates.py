"""Certificates whose names hold a character that their ASN.1 type forbids."""

import pytest
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from recorderd_format.errors import BadData
from recorderd_tsa.roots import Roots
from recorderd_tsa.token import check_token
from tests.support import need, recorderd, run
from tests.tsa.forger import STAMPING, holder, misspelt, token

UNKNOWN = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3.4"), b"\x05\x00")


def stamped(folder, digest, names=("a_root", "an_issuer", "a_signer"), *, signed_by=None, path_length=None, **issuing):
    root = holder(names[0], ca=True, path_length=path_length)
    issuer = holder(names[1], root, **{"ca": True, **issuing})
    signer = holder(names[2], issuer, usages=[STAMPING])
    der = token(misspelt(signer, signed_by or issuer), digest, carried=[misspelt(issuer, root)])
    return der, misspelt(root).save(folder / "root.pem")


@pytest.mark.parametrize("names", [("root", "issuer", "a_signer"), ("a_root", "issuer", "signer"), ("r&", "i_", "s*")])
def test_a_token_is_accepted_as_openssl_accepts_it(folder, digest, names):
    need("openssl")
    der, root = stamped(folder, digest, names)
    (path := folder / "token.tsr").write_bytes(der)
    run("openssl", "ts", "-verify", "-in", path, "-digest", digest.hex(), "-CAfile", root, check=True)
    done = recorderd("tsa", "verify", path, "--digest", digest.hex(), "--ca-file", root)
    assert done.returncode == 0 and f"CN={names[2]}" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    "fault",
    [
        {"signed_by": holder("a stranger")},
        {"ca": False},
        {"path_length": 0},
        {"years": (2000, 2010)},
        {"usages": [ExtendedKeyUsageOID.SERVER_AUTH]},
        {"more": [x509.KeyUsage(True, *[False] * 8)]},
        {"more": [UNKNOWN]},
        {"more": [x509.NameConstraints([x509.DNSName("example.org")], None)]},
    ],
)
def test_such_a_name_excuses_no_fault_of_the_chain(folder, digest, fault):
    der, root = stamped(folder, digest, **fault)
    with pytest.raises(BadData, match="does not lead to"):
        check_token(der, digest, Roots(root))


def test_a_root_of_the_same_name_and_another_key_is_refused(folder, digest):
    der, _ = stamped(folder, digest)
    _, other_root = stamped(folder, digest)
    with pytest.raises(BadData, match="does not lead to"):
        check_token(der, digest, Roots(other_root))
