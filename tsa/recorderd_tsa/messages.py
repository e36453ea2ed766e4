"""The RFC 3161 messages that the client, the authority and the token check share."""

from datetime import UTC, datetime

from asn1crypto import cms, core, tsp

QUERY_TYPE = "application/timestamp-query"
REPLY_TYPE = "application/timestamp-reply"
ALGORITHM_OF_SIZE = {32: "sha256", 48: "sha384", 64: "sha512"}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _explicit(spec: type) -> tuple[type, dict[str, int]]:
    """`[0] EXPLICIT spec`, read as a list of one: the library's explicit tags ignore whatever follows the value."""
    return type(f"Explicit{spec.__name__}", (core.SequenceOf,), {"_child_spec": spec}), {"implicit": 0}


class TimeStampContent(core.Sequence):  # type: ignore[misc]
    _fields: object = (("content_type", cms.ContentType, {}), ("content", *_explicit(core.OctetString)))


class SignedData(cms.SignedData):  # type: ignore[misc]
    """The library's own reads version 1 as PKCS #7, which cannot hold a timestamp."""

    _spec_callbacks = {"encap_content_info": lambda _: TimeStampContent}  # noqa: RUF012


class TimeStampToken(core.Sequence):  # type: ignore[misc]
    _fields: object = (("content_type", cms.ContentType, {}), ("content", *_explicit(SignedData)))


class TimeStampResp(core.Sequence):  # type: ignore[misc]
    """The library's own requires a token, which a refusal lacks."""

    _fields: object = (("status", tsp.PKIStatusInfo, {}), ("time_stamp_token", TimeStampToken, {"optional": True}))


_GRANTED = tsp.PKIStatusInfo({"status": "granted"}).dump()


def granted(token: bytes) -> bytes:
    """The response that holds a token, byte for byte."""
    return bytes(TimeStampResp(contents=_GRANTED + token).dump())


def imprint(digest: bytes) -> tsp.MessageImprint:
    return tsp.MessageImprint(
        {"hash_algorithm": {"algorithm": ALGORITHM_OF_SIZE[len(digest)]}, "hashed_message": digest}
    )


def query(digest: bytes, nonce: int) -> bytes:
    request = tsp.TimeStampReq({"version": "v1", "message_imprint": imprint(digest), "nonce": nonce, "cert_req": True})
    return bytes(request.dump())
