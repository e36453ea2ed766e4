"""Check an RFC 3161 response, offline."""

import hashlib
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

from asn1crypto import cms, core, tsp
from cryptography.exceptions import InvalidSignature

from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_tsa.messages import ALGORITHM_OF_SIZE, EPOCH, TimeStampResp, TimeStampToken, granted
from recorderd_tsa.roots import Roots
from recorderd_tsa.signer import SignerFields, find_signer

_CHECKED_ATTRIBUTES = ("content_type", "message_digest", "signing_certificate", "signing_certificate_v2")


class Token(NamedTuple):
    time_ms: int
    signer: str  # the subject of its certificate; not to be believed unless roots were given
    algorithm: str  # of the imprint
    serial: int


class Untrusted(BadData):
    """The token's one fault is that its signer leads to none of the roots."""

    def __init__(self, why: str, token: Token) -> None:
        super().__init__(why)
        self.token = token


def check_token(der: bytes, digest: bytes, roots: Roots | None, *, nonce: int | None = None) -> Token:
    """Raises `BadData` unless `der` is a good response over `digest`. Without roots, anyone may have signed it."""
    if len(der) > limits.TSA_TOKEN_BYTES:
        raise BadData(f"it is longer than {limits.TSA_TOKEN_BYTES:,} bytes")
    try:
        return _check(der, digest, roots, nonce)
    except BadData:
        raise
    except Exception as error:  # asn1crypto parses a field when it is first read, and lists nothing it may raise
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise BadData(f"it is not a well-formed RFC 3161 response in DER ({cause})") from None


def as_response(der: bytes) -> bytes:
    """A bare token, as `openssl ts -token_out` writes one, inside a response. Anything else is left as it is."""
    with suppress(ValueError, TypeError):
        if TimeStampToken.load(der, strict=True)["content_type"].native == "signed_data":
            return granted(der)
    return der


def _check(der: bytes, digest: bytes, roots: Roots | None, nonce: int | None) -> Token:
    signed_data = _signed_data(der)
    [content] = signed_data["encap_content_info"]["content"]
    [signer_info] = signed_data["signer_infos"]
    # From `contents`, and before they are parsed: `dump` may encode again, and the signature is over the bytes sent.
    signed = cms.CMSAttributes(contents=signer_info["signed_attrs"].contents).dump()
    attributes = _attributes(signer_info["signed_attrs"])
    signer = find_signer(SignerFields.of(signed_data, signer_info, attributes), roots.given if roots else ())

    try:
        signer.verify(signer_info["signature"].native, signed)
    except InvalidSignature:
        raise BadData("its signature does not verify") from None
    if "content_type" not in attributes or attributes["content_type"].native != "tst_info":
        raise BadData("what was signed is not a timestamp")
    if attributes["message_digest"].native != hashlib.new(signer.hash_name, content.native).digest():
        raise BadData("its time or imprint was altered after it was signed")

    info = tsp.TSTInfo.load(content.native, strict=True)
    if info["version"].native != "v1":
        raise BadData("it is of an unknown version")
    algorithm = _check_imprint(info["message_imprint"], digest)
    if nonce is not None and info["nonce"].native != nonce:
        raise BadData("its nonce is not the one that was sent")

    at = info["gen_time"].native
    if not signer.valid[0] <= at <= signer.valid[1]:
        raise BadData("its time lies outside its signer's certificate's validity")
    token = Token((at - EPOCH) // timedelta(milliseconds=1), signer.name, algorithm, info["serial_number"].native)
    if roots:
        try:
            roots.check_chain(signer.certificate, signer.others, at)
        except Exception as error:  # also a certificate that is only read now: anyone can add one to a token
            raise Untrusted(str(error), token) from None
    return token


def _signed_data(der: bytes) -> cms.SignedData:
    """Of a granted response that holds a timestamp with one signature."""
    response = TimeStampResp.load(der, strict=True)
    if response["status"]["status"].native not in ("granted", "granted_with_mods"):
        said = response["status"].native
        reasons = [*sorted(map(str, said["fail_info"] or ())), *(said["status_string"] or ())]
        raise BadData(f"it is a refusal ({', '.join(reasons)[:200] or said['status']})")
    token = _exact(_exact(response)["time_stamp_token"])
    [signed_data] = map(_exact, token["content"])
    kinds = token["content_type"].native, _exact(signed_data["encap_content_info"])["content_type"].native
    if kinds != ("signed_data", "tst_info"):
        raise BadData("it holds something other than a signed timestamp")
    if (signatures := len(signed_data["signer_infos"])) != 1:
        raise BadData(f"it has {signatures} signatures, where a token has one")
    return signed_data


def _exact(sequence: core.Sequence) -> core.Sequence:
    """asn1crypto accepts fields after a sequence's last."""
    if sequence is core.VOID or len(sequence) != len(sequence._fields):
        raise ValueError("a field is missing or left over")
    return sequence


def _attributes(signed: cms.CMSAttributes) -> dict[str, core.Asn1Value]:
    """The signed attributes that are checked, by name. Each may stand once, with one value."""
    found = {}
    for name, values in (_attribute(attribute.contents) for attribute in signed):
        if name in _CHECKED_ATTRIBUTES:
            if name in found:
                raise BadData("a signed attribute stands twice")
            [found[name]] = values
    if "message_digest" not in found:
        raise BadData("its signature does not cover its time and imprint")
    return found


@lru_cache(maxsize=64)  # most are the same in all tokens of one authority
def _attribute(contents: bytes) -> tuple[str, tuple[core.Asn1Value, ...]]:
    attribute = _exact(cms.CMSAttribute(contents=contents))
    name = attribute["type"].native
    return name, tuple(attribute["values"]) if name in _CHECKED_ATTRIBUTES else ()


def _check_imprint(imprint: tsp.MessageImprint, digest: bytes) -> str:
    algorithm: str = _exact(imprint)["hash_algorithm"]["algorithm"].native
    stamped = imprint["hashed_message"].native
    if algorithm != ALGORITHM_OF_SIZE.get(len(stamped)):
        raise BadData("its imprint is not SHA-256, SHA-384 or SHA-512")
    if stamped != digest:
        raise BadData(f"its imprint is another digest, the {algorithm} {stamped.hex()}")
    return algorithm
