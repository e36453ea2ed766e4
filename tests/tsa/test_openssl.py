import hashlib

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from recorderd_format.errors import BadData
from recorderd_tsa.roots import Roots
from recorderd_tsa.token import as_response, check_token
from tests.support import need, run
from tests.support.authority import AuthorityServer
from tests.tsa.forger import STAMPING, holder

CONFIG = """
[tsa]
default_tsa = test
[test]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = {signer_digest}
default_policy = 1.2.3.4
digests = sha1, sha256, sha384, sha512
ess_cert_id_alg = {ess}
ess_cert_id_chain = yes
certs = root.pem
accuracy = secs:1
ordering = yes
tsa_name = yes
clock_precision_digits = 6
"""
KEYS = {"rsa": lambda: rsa.generate_private_key(65537, 2048), "ecdsa": lambda: ec.generate_private_key(ec.SECP384R1())}


@pytest.fixture
def openssl(folder):
    need("openssl")
    return lambda *args: run("openssl", *args, cwd=folder, check=True).stdout


def reply(folder, openssl, *query, key="ecdsa", ess="sha256", signer_digest="sha256"):
    root = holder("root", ca=True, key=KEYS[key]())
    root.save(folder / "root.pem")
    holder("signer", root, key=KEYS[key](), usages=[STAMPING]).save(folder / "signer.pem")
    (folder / "tsa.cnf").write_text(CONFIG.format(ess=ess, signer_digest=signer_digest))
    openssl("ts", "-query", *query, "-out", "query")
    openssl("ts", "-reply", "-config", "tsa.cnf", "-queryfile", "query", "-out", "reply")
    return (folder / "reply").read_bytes()


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize(("ess", "algorithm"), [("sha1", "sha256"), ("sha256", "sha384"), ("sha512", "sha512")])
def test_we_accept_openssls_tokens(folder, openssl, key, ess, algorithm):
    digest = hashlib.new(algorithm, b"x").digest()
    query = "-digest", digest.hex(), f"-{algorithm}", "-cert"
    der = reply(folder, openssl, *query, key=key, ess=ess, signer_digest=algorithm)
    parsed = openssl("asn1parse", "-inform", "DER", "-in", "reply")
    assert ("signingCertificateV2" in parsed) == (ess != "sha1")
    assert check_token(der, digest, Roots(folder / "root.pem")).signer == "CN=signer"


def test_a_token_without_certificates_passes_once_its_signer_is_given(folder, openssl, digest):
    der = reply(folder, openssl, "-digest", digest.hex(), "-sha256")
    with pytest.raises(BadData, match="add that to --ca-file"):
        check_token(der, digest, Roots(folder / "root.pem"))
    (folder / "both.pem").write_text((folder / "root.pem").read_text() + (folder / "signer.pem").read_text())
    assert check_token(der, digest, Roots(folder / "both.pem")).signer == "CN=signer"


def test_a_sha1_imprint_and_a_refusal_fail_with_their_causes(folder, openssl):
    with pytest.raises(BadData, match="imprint is not SHA-256"):
        check_token(reply(folder, openssl, "-digest", "00" * 20, "-sha1", "-cert"), bytes(20), None)
    with pytest.raises(BadData, match=r"refusal \(bad_alg"):
        check_token(reply(folder, openssl, "-digest", "00" * 16, "-md5"), bytes(16), None)


def test_openssl_accepts_our_authoritys_tokens_before_and_after_a_restart(folder, processes, openssl):
    need("curl")
    server = AuthorityServer(processes, folder / "tsa")
    (folder / "pinned.pem").write_bytes(server.root_pem.read_bytes())
    for options in (["-sha256"], ["-sha384", "-no_nonce"], ["-sha512", "-tspolicy", "2.5.29.32.0"]):
        openssl("ts", "-query", "-data", "pinned.pem", *options, "-cert", "-out", "query")
        run("curl", "--noproxy", "*", "--data-binary", "@query", "-o", "reply", server.url, cwd=folder, check=True)
        checked = openssl("ts", "-verify", "-queryfile", "query", "-in", "reply", "-CAfile", "pinned.pem")
        assert "Verification: OK" in checked
        assert server.stop() == 0
        server.start()


@pytest.mark.parametrize(("hash_name", "mask", "salt"), [("sha256", "sha256", "32"), ("sha512", "sha256", "max")])
def test_we_accept_openssls_rsa_pss_until_a_bit_of_it_changes(folder, openssl, digest, hash_name, mask, salt):
    reply(folder, openssl, "-digest", digest.hex(), "-sha256", "-cert", key="rsa")
    openssl("ts", "-reply", "-in", "reply", "-token_out", "-out", "token")
    # `openssl ts` has no setting for the padding, so its TSTInfo is signed again by `openssl cms`.
    openssl("cms", "-verify", "-noverify", "-inform", "DER", "-in", "token", "-out", "info")
    signing = f"cms -sign -cades -binary -nodetach -in info -econtent_type id-smime-ct-TSTInfo -md {hash_name}"
    padding = f"-keyopt rsa_padding_mode:pss -keyopt rsa_mgf1_md:{mask} -keyopt rsa_pss_saltlen:{salt}"
    openssl(*f"{signing} -signer signer.pem -inkey signer.key {padding} -outform DER -out pss".split())
    assert "rsassaPss" in openssl("asn1parse", "-inform", "DER", "-in", "pss")
    der, roots = as_response((folder / "pss").read_bytes()), Roots(folder / "root.pem")
    assert check_token(der, digest, roots).signer == "CN=signer"
    with pytest.raises(BadData, match="signature does not verify"):
        check_token(der[:-1] + bytes([der[-1] ^ 1]), digest, roots)
