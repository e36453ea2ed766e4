"""What the client, the authority and the token check all know of RFC 3161's messages."""

from typing import ClassVar

from asn1crypto import cms, core, tsp

QUERY_TYPE = "application/timestamp-query"
REPLY_TYPE = "application/timestamp-reply"
ALGORITHM_OF_SIZE = {32: "sha256", 48: "sha384", 64: "sha512"}


class Response(core.Sequence):  # type: ignore[misc]
    """`TimeStampResp`. asn1crypto's own cannot hold a refusal, which has no token."""

    _fields: ClassVar = [("status", tsp.PKIStatusInfo), ("token", cms.ContentInfo, {"optional": True})]


def imprint(digest: bytes) -> tsp.MessageImprint:
    return tsp.MessageImprint(
        {"hash_algorithm": {"algorithm": ALGORITHM_OF_SIZE[len(digest)]}, "hashed_message": digest}
    )


def query(digest: bytes, nonce: int) -> bytes:
    request = tsp.TimeStampReq({"version": "v1", "message_imprint": imprint(digest), "nonce": nonce, "cert_req": True})
    return bytes(request.dump())
