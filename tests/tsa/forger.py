"""Certificates and validly signed tokens that are wrong in one chosen way."""

import hashlib
from datetime import UTC, datetime
from typing import NamedTuple

from asn1crypto import cms, core, pem, tsp
from asn1crypto import x509 as asn1_x509
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from recorderd_tsa.messages import imprint

STAMPING = ExtendedKeyUsageOID.TIME_STAMPING


class Holder(NamedTuple):
    key: object
    certificate: x509.Certificate
    der: bytes | None = None  # if it is not that of `certificate`

    @property
    def parsed(self):
        return asn1_x509.Certificate.load(self.der or self.certificate.public_bytes(Encoding.DER))

    def save(self, path):
        path.write_bytes(pem.armor("CERTIFICATE", self.parsed.dump()))
        path.with_suffix(".key").write_bytes(self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        return path


def year(number):
    return datetime(number, 1, 1, tzinfo=UTC)


def holder(
    name, issuer=None, *, key=None, ca=False, usages=(), critical=True, years=(2000, 2100), more=(), path_length=None
):
    key = key or ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer_name = issuer.certificate.subject if issuer else subject
    builder = x509.CertificateBuilder(issuer_name, subject, key.public_key(), x509.random_serial_number())
    builder = builder.not_valid_before(year(years[0])).not_valid_after(year(years[1]))
    builder = builder.add_extension(x509.BasicConstraints(ca, path_length), critical=True)
    if usages:
        builder = builder.add_extension(x509.ExtendedKeyUsage(usages), critical=critical)
    for extension in more:
        builder = builder.add_extension(extension, critical=True)
    return Holder(key, builder.sign(issuer.key if issuer else key, hashes.SHA256()))


def misspelt(subject, issuer=None):
    """Signed again, with each common name as a PrintableString, whatever characters it holds."""
    fields = subject.parsed
    signed = fields["tbs_certificate"].dump().replace(b"\x55\x04\x03\x0c", b"\x55\x04\x03\x13")
    signature = core.OctetBitString((issuer or subject).key.sign(signed, ec.ECDSA(hashes.SHA256())))
    contents = signed + fields["signature_algorithm"].dump() + signature.dump()
    return subject._replace(der=asn1_x509.Certificate(contents=contents).dump())


def token(signer, digest, *, at=None, carried=(), named=None, bound=None, hash_name="sha256", change=None):
    """`named` and `bound` stand in for the signer in SignerInfo and ESSCertID. `change` edits the attributes."""
    fields = {"version": "v1", "policy": "1.2.3", "message_imprint": imprint(digest), "serial_number": 1}
    info = tsp.TSTInfo({**fields, "gen_time": at or year(2020)}).dump()
    attributes = {
        "content_type": ["tst_info"],
        "message_digest": [hashlib.new(hash_name, info).digest()],
        "signing_certificate_v2": [{"certs": [{"cert_hash": (bound or signer).parsed.sha256}]}],
        **(change or {}),
    }
    signed = cms.CMSAttributes([{"type": name, "values": values} for name, values in attributes.items() if values])
    named = (named or signer).parsed
    signer_info = {
        "version": "v1",
        "sid": {"issuer_and_serial_number": {"issuer": named.issuer, "serial_number": named.serial_number}},
        "digest_algorithm": {"algorithm": hash_name},
        "signature": signer.key.sign(signed.dump(), ec.ECDSA(getattr(hashes, hash_name.upper())())),
        "signed_attrs": signed,
        "signature_algorithm": {"algorithm": f"{hash_name}_ecdsa"},
    }
    content = {
        "version": "v3",
        "digest_algorithms": [{"algorithm": hash_name}],
        "encap_content_info": {"content_type": "tst_info", "content": core.ParsableOctetString(info)},
        "certificates": [one.parsed for one in (signer, *carried)],
        "signer_infos": [signer_info],
    }
    response = {
        "status": {"status": "granted"},
        "time_stamp_token": {"content_type": "signed_data", "content": content},
    }
    return tsp.TimeStampResp(response).dump()
