"""Finds and checks a token's signer. All tokens of one authority share it, so the result is cached."""

import hashlib
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple, Self

from asn1crypto import algos, cms, core, tsp
from asn1crypto import x509 as asn1_x509
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_tsa.certificates import Certificate, Certificates, load_certificate

_HASHES: dict[str, hashes.HashAlgorithm] = {
    "sha256": hashes.SHA256(),
    "sha384": hashes.SHA384(),
    "sha512": hashes.SHA512(),
}


class SignerFields(NamedTuple):
    """What a token says of its signer, unparsed so that it can key a cache: the contents of each ASN.1 value."""

    certificates: bytes
    identifier_kind: str
    identifier: bytes
    digest_algorithm: bytes
    signature_algorithm: bytes
    ess_v1: bytes | None
    ess_v2: bytes | None

    @classmethod
    def of(cls, signed_data: cms.SignedData, info: cms.SignerInfo, attributes: dict[str, core.Asn1Value]) -> Self:
        ess_v1, ess_v2 = attributes.get("signing_certificate"), attributes.get("signing_certificate_v2")
        return cls(
            certificates=signed_data["certificates"].contents,
            identifier_kind=info["sid"].name,
            identifier=info["sid"].chosen.contents,
            digest_algorithm=info["digest_algorithm"].contents,
            signature_algorithm=info["signature_algorithm"].contents,
            ess_v1=None if ess_v1 is None else ess_v1.contents,
            ess_v2=None if ess_v2 is None else ess_v2.contents,
        )


class TokenSigner(NamedTuple):
    name: str
    certificate: Certificate
    others: Certificates
    valid: tuple[datetime, datetime]
    hash_name: str
    verify: Callable[[bytes, bytes], None]  # signature, message; raises InvalidSignature


@lru_cache(maxsize=64)
def find_signer(fields: SignerFields, given: Certificates) -> TokenSigner:
    """`given` are the checker's own certificates, for a token that was asked for without any."""
    carried = cms.CertificateSet(contents=fields.certificates)
    if len(carried) > limits.TSA_CERTIFICATES:
        raise BadData(f"it carries more than {limits.TSA_CERTIFICATES} certificates")
    others = tuple(load_certificate(choice.dump()) for choice in carried if choice.name == "certificate")
    bound = _bound_certificate(fields, others + given)
    certificate = bound.parsed
    _check_usage(certificate)
    hash_ = _hash(algos.DigestAlgorithm(contents=fields.digest_algorithm))
    return TokenSigner(
        name=certificate.subject.rfc4514_string(),
        certificate=bound,
        others=others,
        valid=(certificate.not_valid_before_utc, certificate.not_valid_after_utc),
        hash_name=hash_.name,
        verify=_verifier(certificate, algos.SignedDigestAlgorithm(contents=fields.signature_algorithm), hash_),
    )


def _bound_certificate(fields: SignerFields, candidates: Certificates) -> Certificate:
    """The certificate that the signed attributes bind, which must be the one that SignerInfo names."""
    bindings = []
    if fields.ess_v1 is not None:
        bindings.append(("sha1", tsp.SigningCertificate(contents=fields.ess_v1)["certs"][0]["cert_hash"].native))
    if fields.ess_v2 is not None:
        first = tsp.SigningCertificateV2(contents=fields.ess_v2)["certs"][0]
        bindings.append((first["hash_algorithm"]["algorithm"].native, first["cert_hash"].native))
    if not bindings:
        raise BadData("it does not bind its signer's certificate (no ESSCertID)")
    for certificate in candidates:
        der = certificate.der
        if all(hashlib.new(algorithm, der).digest() == digest for algorithm, digest in bindings):
            if not _identifies(fields, asn1_x509.Certificate.load(der)):
                raise BadData("the signer that it names is not the one that its ESSCertID binds")
            return certificate
    raise BadData("it does not carry the certificate that its ESSCertID binds; add that to --ca-file")


def _identifies(fields: SignerFields, certificate: asn1_x509.Certificate) -> bool:
    if fields.identifier_kind == "subject_key_identifier":
        return bool(fields.identifier == certificate.key_identifier)
    named = cms.IssuerAndSerialNumber(contents=fields.identifier)
    return bool(named["serial_number"].native == certificate.serial_number and named["issuer"] == certificate.issuer)


def _check_usage(certificate: x509.Certificate) -> None:
    extensions = {type(extension.value): extension for extension in certificate.extensions}
    usages = extensions.get(x509.ExtendedKeyUsage)
    if not usages or not usages.critical or list(usages.value) != [ExtendedKeyUsageOID.TIME_STAMPING]:
        raise BadData("its signer's certificate lacks timeStamping as its one, critical, extended key usage")
    if (constraints := extensions.get(x509.BasicConstraints)) and constraints.value.ca:
        raise BadData("its signer is a certificate authority, which may not sign timestamps")
    usage = extensions.get(x509.KeyUsage)
    if usage and not (usage.value.digital_signature or usage.value.content_commitment):
        raise BadData("its signer's key usage does not allow signatures")


def _hash(algorithm: algos.DigestAlgorithm) -> hashes.HashAlgorithm:
    name = algorithm["algorithm"].native
    if name not in _HASHES:
        raise BadData(f"it is signed over {name}; only SHA-256, SHA-384 and SHA-512 are accepted")
    return _HASHES[name]


def _verifier(
    certificate: x509.Certificate, algorithm: algos.SignedDigestAlgorithm, hash_: hashes.HashAlgorithm
) -> Callable[[bytes, bytes], None]:
    key, scheme = certificate.public_key(), algorithm["algorithm"].native
    if isinstance(key, ec.EllipticCurvePublicKey) and scheme in (f"{hash_.name}_ecdsa", "ecdsa", "1.2.840.10045.2.1"):
        curve_key, ecdsa = key, ec.ECDSA(hash_)
        return lambda signature, message: curve_key.verify(signature, message, ecdsa)
    if isinstance(key, rsa.RSAPublicKey) and scheme in (f"{hash_.name}_rsa", "rsassa_pkcs1v15", "rsassa_pss"):
        if key.key_size < 2048:
            raise BadData(f"its signer's RSA key has only {key.key_size} bits")
        rsa_key = key
        pad: padding.AsymmetricPadding = padding.PKCS1v15()
        if scheme == "rsassa_pss":
            mask = _hash(algorithm["parameters"]["mask_gen_algorithm"]["parameters"])
            pad = padding.PSS(padding.MGF1(mask), padding.PSS.AUTO)
        return lambda signature, message: rsa_key.verify(signature, message, pad, hash_)
    raise BadData(f"its signature algorithm, {scheme}, is not RSA or ECDSA with its signer's key over {hash_.name}")
