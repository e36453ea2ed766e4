"""Check an RFC 3161 response, offline."""

import hashlib
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from asn1crypto import algos, core, tsp
from cryptography.exceptions import InvalidSignature

from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_tsa.der import INTEGER, OCTETS, SET, TAGGED_0, contents, integer, parts
from recorderd_tsa.messages import (
    ALGORITHM_OF_SIZE,
    CONTENT_TYPE,
    EPOCH,
    ESS_V1,
    ESS_V2,
    MESSAGE_DIGEST,
    SIGNED_DATA,
    TST_INFO,
    granted,
)
from recorderd_tsa.roots import Roots
from recorderd_tsa.signer import SignerClaim, find_signer

__all__ = ["Roots", "Token", "as_response", "check_token", "load_roots"]

_IMPRINT_ALGORITHMS = {algos.DigestAlgorithmId(name).dump(): name for name in ALGORITHM_OF_SIZE.values()}


class Token(NamedTuple):
    time_ms: int
    signer: str  # the subject of its certificate; not to be believed unless roots were given
    algorithm: str  # of the imprint
    serial: int


def load_roots(ca_file: Path | None) -> Roots:
    """The certificates of a PEM file, or with None the system's, which are read when a token first needs them."""
    return Roots(ca_file)


def check_token(der: bytes, digest: bytes, roots: Roots | None, *, nonce: int | None = None) -> Token:
    """Raises `BadData` unless `der` is a good response over `digest`. Without roots, anyone may have signed it."""
    if len(der) > limits.TSA_TOKEN_BYTES:
        raise BadData(f"it is longer than {limits.TSA_TOKEN_BYTES:,} bytes")
    try:
        return _check(der, digest, roots, nonce)
    except BadData:
        raise
    except Exception as error:  # two parsers read a stranger's bytes, and neither lists what it may raise
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise BadData(f"it is not a well-formed RFC 3161 response in DER ({cause})") from None


def as_response(der: bytes) -> bytes:
    """A bare token, as `openssl ts -token_out` writes one, inside a response. Anything else is left as it is."""
    with suppress(ValueError, IndexError):
        if parts(der)[0] == SIGNED_DATA:
            return granted(der)
    return der


def _check(der: bytes, digest: bytes, roots: Roots | None, nonce: int | None) -> Token:
    info, certificates, signer_info = _open(der)
    _, identifier, digest_algorithm, signed, signature_algorithm, signature, *_ = parts(signer_info)
    attributes = _attributes(signed)
    ess = attributes.get(ESS_V1, b""), attributes.get(ESS_V2, b"")
    claim = SignerClaim(certificates, identifier, digest_algorithm, signature_algorithm, *ess)
    signer = find_signer(claim, roots.given if roots else ())

    try:
        signer.verify(contents(signature, OCTETS), bytes([SET]) + signed[1:])
    except InvalidSignature:
        raise BadData("its signature does not verify") from None
    if attributes.get(CONTENT_TYPE) != TST_INFO:
        raise BadData("what was signed is not a timestamp")
    if contents(attributes[MESSAGE_DIGEST], OCTETS) != hashlib.new(signer.hash_name, info).digest():
        raise BadData("its time or imprint was altered after it was signed")

    version, _, imprint, serial, time, *optional = parts(info)
    if integer(version) != 1:
        raise BadData("it is of an unknown version")
    algorithm = _check_imprint(imprint, digest)
    if nonce is not None and [integer(part) for part in optional if part[0] == INTEGER] != [nonce]:
        raise BadData("its nonce is not the one that was sent")

    at = core.GeneralizedTime.load(time).native
    if not signer.valid[0] <= at <= signer.valid[1]:
        raise BadData("its time lies outside its signer's certificate's validity")
    if roots:
        roots.check_chain(signer.certificate, signer.others, at)
    return Token((at - EPOCH) // timedelta(milliseconds=1), signer.name, algorithm, integer(serial))


def _open(der: bytes) -> tuple[bytes, bytes, bytes]:
    """A response's TSTInfo, certificates and one SignerInfo."""
    status, *token = parts(der)
    if integer(parts(status)[0]) not in (0, 1):  # granted, or granted with changes
        said = tsp.PKIStatusInfo.load(status).native
        reasons = [*sorted(map(str, said["fail_info"] or ())), *(said["status_string"] or ())]
        raise BadData(f"it is a refusal ({', '.join(reasons)[:200] or said['status']})")
    [content_info] = token
    kind, content = parts(content_info)
    _, _, encapsulated, *optional, signer_infos = parts(contents(content, TAGGED_0))
    inner_kind, inner = parts(encapsulated)
    if (kind, inner_kind) != (SIGNED_DATA, TST_INFO):
        raise BadData("it holds something other than a signed timestamp")
    signers = parts(signer_infos, SET)
    if len(signers) != 1:
        raise BadData(f"it has {len(signers)} signatures, where a token has one")
    certificates = next((part for part in optional if part[0] == TAGGED_0), b"")
    return contents(contents(inner, TAGGED_0), OCTETS), certificates, signers[0]


def _attributes(signed: bytes) -> dict[bytes, bytes]:
    """Those signed attributes that matter here. Each may stand once, with one value."""
    found: dict[bytes, bytes] = {}
    for name, values in map(parts, parts(signed, TAGGED_0)):
        if name in (CONTENT_TYPE, MESSAGE_DIGEST, ESS_V1, ESS_V2):
            if name in found:
                raise BadData("a signed attribute stands twice")
            [found[name]] = parts(values, SET)
    if MESSAGE_DIGEST not in found:
        raise BadData("its signature does not cover its time and imprint")
    return found


def _check_imprint(imprint: bytes, digest: bytes) -> str:
    identifier, hashed = parts(imprint)
    algorithm, stamped = _IMPRINT_ALGORITHMS.get(parts(identifier)[0]), contents(hashed, OCTETS)
    if algorithm is None or algorithm != ALGORITHM_OF_SIZE.get(len(stamped)):
        raise BadData("its imprint is not SHA-256, SHA-384 or SHA-512")
    if stamped != digest:
        raise BadData(f"its imprint is another digest, the {algorithm} {stamped.hex()}")
    return algorithm
