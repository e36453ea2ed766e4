"""Certificates as authorities really issue them, and the issuers' rules for a chain of them.

Some names hold a character, such as `_`, that their ASN.1 type PrintableString forbids. OpenSSL accepts those, and
`cryptography` cannot parse them. It is given a copy with the type UTF8String; hashes and signatures use the original.
"""

import re
import warnings
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from asn1crypto import x509 as asn1_x509
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

_PRINTABLE_ATTRIBUTE = re.compile(rb"(\x06\x03\x55\x04.)\x13", re.DOTALL)  # an OID 2.5.4.n, and its value's type
_UNDERSTOOD = (x509.BasicConstraints, x509.KeyUsage, x509.ExtendedKeyUsage)


class Certificate(NamedTuple):
    der: bytes
    parsed: x509.Certificate
    retyped: bool  # `parsed` is the copy, whose signature does not hold


Certificates = tuple[Certificate, ...]


def load_certificate(der: bytes) -> Certificate:
    with warnings.catch_warnings(action="ignore"):  # some roots in use predate the rules on serial numbers
        try:
            _ = x509.load_der_x509_certificate(der).extensions  # they hold names too
            retyped = False
        except Exception as error:  # any other fault comes up again where it matters
            retyped = "PrintableString" in str(error)
        readable = _PRINTABLE_ATTRIBUTE.sub(b"\\1\x0c", der) if retyped else der
        return Certificate(der, x509.load_der_x509_certificate(readable), retyped)


def may_sign_certificates(_policy: object, _issuer: object, usage: x509.KeyUsage | None) -> None:
    if usage is not None and not usage.key_cert_sign:
        raise ValueError("an issuer's key may not sign certificates")


def may_issue_for_timestamps(_policy: object, _issuer: object, usages: x509.ExtendedKeyUsage | None) -> None:
    allowing = {ExtendedKeyUsageOID.TIME_STAMPING, ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE}
    if usages is not None and allowing.isdisjoint(usages):
        raise ValueError("an issuer's usages leave out timeStamping")


def retyped_chain(
    signer: Certificate, others: Certificates, roots: Certificates, at: datetime
) -> Sequence[Certificate] | None:
    """A chain that the library cannot build, because a link is retyped. Name constraints are refused, not evaluated."""
    chains, unused = [[signer]] if _holds_at(signer, at) else [], {*others, *roots} - {signer}
    for chain in chains:  # breadth first, so each certificate is met once, by its shortest way
        if chain[-1] in roots and any(link.retyped for link in chain):
            return chain
        named = [issuer for issuer in unused if issuer.parsed.subject == chain[-1].parsed.issuer]
        for issuer in named:
            if _holds_at(issuer, at) and _may_issue(issuer, len(chain) - 1) and _signed(chain[-1], issuer):
                unused.remove(issuer)
                chains.append([*chain, issuer])
    return None


def _holds_at(certificate: Certificate, at: datetime) -> bool:
    parsed = certificate.parsed
    return parsed.not_valid_before_utc <= at <= parsed.not_valid_after_utc and all(
        isinstance(extension.value, _UNDERSTOOD)
        for extension in parsed.extensions
        if extension.critical or isinstance(extension.value, x509.NameConstraints)
    )


def _may_issue(issuer: Certificate, issuers_below: int) -> bool:
    extensions = {type(extension.value): extension.value for extension in issuer.parsed.extensions}
    try:
        may_sign_certificates(None, None, extensions.get(x509.KeyUsage))
        may_issue_for_timestamps(None, None, extensions.get(x509.ExtendedKeyUsage))
    except ValueError:
        return False
    basic = extensions.get(x509.BasicConstraints)
    return bool(basic and basic.ca and (basic.path_length is None or basic.path_length >= issuers_below))


def _signed(certificate: Certificate, issuer: Certificate) -> bool:
    original = asn1_x509.Certificate.load(certificate.der)
    signed = asn1_x509.TbsCertificate(contents=original["tbs_certificate"].contents).dump()
    key, hash_ = issuer.parsed.public_key(), certificate.parsed.signature_hash_algorithm
    scheme = certificate.parsed.signature_algorithm_parameters
    if not hash_ or hash_.digest_size < 32:
        return False
    try:
        if isinstance(key, ec.EllipticCurvePublicKey) and key.key_size >= 256 and isinstance(scheme, ec.ECDSA):
            key.verify(original.signature, signed, scheme)
        elif (
            isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048 and isinstance(scheme, padding.AsymmetricPadding)
        ):
            key.verify(original.signature, signed, scheme, hash_)
        else:
            return False
    except InvalidSignature:
        return False
    return True
