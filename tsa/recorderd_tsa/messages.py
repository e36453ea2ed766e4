"""What the client, the authority and the token check all know of RFC 3161's messages."""

from datetime import UTC, datetime

from asn1crypto import cms, tsp

from recorderd_tsa.der import SEQUENCE, element

QUERY_TYPE = "application/timestamp-query"
REPLY_TYPE = "application/timestamp-reply"
ALGORITHM_OF_SIZE = {32: "sha256", 48: "sha384", 64: "sha512"}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# Object identifiers, in DER
SIGNED_DATA, TST_INFO = (cms.ContentType(name).dump() for name in ("signed_data", "tst_info"))
CONTENT_TYPE, MESSAGE_DIGEST, ESS_V1, ESS_V2 = (
    cms.CMSAttributeType(name).dump()
    for name in ("content_type", "message_digest", "signing_certificate", "signing_certificate_v2")
)

_GRANTED = tsp.PKIStatusInfo({"status": "granted"}).dump()


def granted(token: bytes) -> bytes:
    """The response that holds a token."""
    return element(SEQUENCE, _GRANTED, token)


def imprint(digest: bytes) -> tsp.MessageImprint:
    return tsp.MessageImprint(
        {"hash_algorithm": {"algorithm": ALGORITHM_OF_SIZE[len(digest)]}, "hashed_message": digest}
    )


def query(digest: bytes, nonce: int) -> bytes:
    request = tsp.TimeStampReq({"version": "v1", "message_imprint": imprint(digest), "nonce": nonce, "cert_req": True})
    return bytes(request.dump())
