"""A small RFC 3161 authority: an ECDSA signer under a root of its own."""

import hashlib
import os
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

from asn1crypto import algos, cms, core, tsp
from asn1crypto import x509 as asn1_x509
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from recorderd_durable import files
from recorderd_format.errors import BadData
from recorderd_format.lines import now_ms
from recorderd_tsa.messages import (
    ALGORITHM_OF_SIZE,
    EPOCH,
    SignedData,
    TimeStampContent,
    TimeStampResp,
    TimeStampToken,
    granted,
    imprint,
)

POLICY = "2.5.29.32.0"  # anyPolicy: this authority promises nothing beyond its clock

_NO_END = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)  # RFC 5280's way to say so


class Authority:
    """Makes its keys in `folder`, or loads them. Checkers trust it through the file `root_pem`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.root_pem = Path(folder, "root.pem")
        secret = Path(folder, "signer.pem")
        files.make_dir(folder, 0o755)
        if self.root_pem.exists() and not secret.exists():
            raise BadData(f"{secret} is missing beside root.pem; restore it, or start a new authority in a new folder")
        if not secret.exists():
            files.create(secret, _new_signer())
        try:
            pem = secret.read_bytes()
            key = load_pem_private_key(pem, None)
            certificate, root = x509.load_pem_x509_certificates(pem)
            if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != certificate.public_key():
                raise ValueError
        except (ValueError, TypeError):
            raise BadData(f"{secret} should hold an ECDSA key, its certificate and their root; restore it") from None
        self._key = key
        # What every token shares is encoded once.
        own = asn1_x509.Certificate.load(certificate.public_bytes(Encoding.DER))
        sha256 = _encoded(algos.DigestAlgorithm({"algorithm": "sha256"}))
        self._certificates = _encoded(cms.CertificateSet([own]), implicit=0)
        self._signed_data = {
            "version": cms.CMSVersion("v3"),
            "digest_algorithms": _encoded(cms.DigestAlgorithms([sha256])),
        }
        name = _encoded(cms.IssuerAndSerialNumber({"issuer": own.issuer, "serial_number": own.serial_number}))
        self._signer_info = {
            "version": cms.CMSVersion("v1"),
            "sid": cms.SignerIdentifier("issuer_and_serial_number", name),
            "digest_algorithm": sha256,
            "signature_algorithm": _encoded(algos.SignedDigestAlgorithm({"algorithm": "sha256_ecdsa"})),
        }
        self._attributes = [
            _attribute("content_type", "tst_info"),
            _attribute("signing_certificate_v2", {"certs": [{"cert_hash": own.sha256}]}),
        ]
        if not self.root_pem.exists():
            files.create(self.root_pem, root.public_bytes(Encoding.PEM), 0o644)

    def issue(self, digest: bytes, at_ms: int | None = None, *, nonce: int | None = None) -> bytes:
        """A whole response over `digest`, dated now unless told otherwise."""
        return self._grant(imprint(digest), now_ms() if at_ms is None else at_ms, nonce, with_certificate=True)

    def answer(self, request: bytes) -> bytes:
        """The response to a `TimeStampReq`: a token, or for any other bytes a refusal."""
        try:
            parsed = tsp.TimeStampReq.load(request, strict=True)
            asked = parsed.native
        except Exception:  # the parser does not list what it may raise
            return _refusal("bad_data_format", "not a TimeStampReq in DER")
        digest = asked["message_imprint"]["hashed_message"]
        if asked["version"] != "v1":
            return _refusal("bad_request", "unknown version")
        if asked["message_imprint"]["hash_algorithm"]["algorithm"] != ALGORITHM_OF_SIZE.get(len(digest)):
            return _refusal("bad_alg", "the imprint must be SHA-256, SHA-384 or SHA-512")
        if asked["req_policy"] not in (None, POLICY):
            return _refusal("unaccepted_policy", f"the only policy is {POLICY}")
        if asked["extensions"]:
            return _refusal("unaccepted_extensions", "no extension is supported")
        return self._grant(parsed["message_imprint"], now_ms(), asked["nonce"], with_certificate=asked["cert_req"])

    def _grant(self, stamped: tsp.MessageImprint, at_ms: int, nonce: int | None, *, with_certificate: bool) -> bytes:
        info = tsp.TSTInfo(
            {
                "version": "v1",
                "policy": POLICY,
                "message_imprint": stamped,
                "serial_number": secrets.randbits(159),  # unique with no counter to keep
                "gen_time": EPOCH + timedelta(milliseconds=at_ms),
                "nonce": nonce,
            }
        ).dump()
        fields = {
            **self._signed_data,
            "encap_content_info": _encoded(TimeStampContent({"content_type": "tst_info", "content": [info]})),
            "certificates": self._certificates if with_certificate else None,
            "signer_infos": _encoded(cms.SignerInfos([self._sign(info)])),
        }
        token = TimeStampToken({"content_type": "signed_data", "content": [_encoded(SignedData(fields))]})
        return granted(token.dump())

    def _sign(self, info: bytes) -> cms.SignerInfo:
        digest = _attribute("message_digest", hashlib.sha256(info).digest())
        attributes = _encoded(cms.CMSAttributes([*self._attributes, digest]))
        signature = self._key.sign(attributes.dump(), ec.ECDSA(hashes.SHA256()))
        fields = {**self._signer_info, "signed_attrs": _encoded(attributes, implicit=0), "signature": signature}
        return _encoded(cms.SignerInfo(fields))


def _encoded(value: core.Asn1Value, **tagging: int) -> core.Asn1Value:
    """A copy that holds only bytes. asn1crypto would encode a built value again for each level above it."""
    return type(value)(contents=value.contents, **tagging)


def _attribute(name: str, value: object) -> cms.CMSAttribute:
    return _encoded(cms.CMSAttribute({"type": name, "values": [value]}))


def _refusal(failure: str, why: str) -> bytes:
    status = {"status": "rejection", "status_string": [why], "fail_info": {failure}}
    return bytes(TimeStampResp({"status": status}).dump())


def _new_signer() -> bytes:
    """The signer's key, its certificate and the root, as PEM. The root's key is not kept, so it signs nothing else."""
    root_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    mark = secrets.token_hex(4)  # so that the roots of several authorities can share a file
    root_name, name = (
        x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"recorderd timestamp {role} {mark}")])
        for role in ("root", "authority")
    )

    def certificate(subject: x509.Name, holder: ec.EllipticCurvePrivateKey, *, ca: bool) -> bytes:
        builder = (
            x509.CertificateBuilder(root_name, subject, holder.public_key(), x509.random_serial_number())
            .not_valid_before(EPOCH)
            .not_valid_after(_NO_END)
            .add_extension(x509.BasicConstraints(ca=ca, path_length=0 if ca else None), critical=True)
            .add_extension(x509.KeyUsage(not ca, False, False, False, False, ca, False, False, False), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(holder.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(root_key.public_key()), critical=False)
        )
        if not ca:
            builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.TIME_STAMPING]), critical=True)
        return builder.sign(root_key, hashes.SHA256()).public_bytes(Encoding.PEM)

    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return secret + certificate(name, key, ca=False) + certificate(root_name, root_key, ca=True)
