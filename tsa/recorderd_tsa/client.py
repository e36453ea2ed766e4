"""Ask a timestamp authority for a token."""

import secrets

import aiohttp

from recorderd_format import limits
from recorderd_format.errors import BadData, Prefixed, Unreachable
from recorderd_net.http_client import retry_later
from recorderd_net.urls import without_password
from recorderd_tsa.messages import QUERY_TYPE, query
from recorderd_tsa.token import check_token


async def stamp(http: aiohttp.ClientSession, url: str, digest: bytes) -> bytes:
    """One try. The whole response, checked but for its chain: which roots to trust is the auditor's choice."""
    who = f"the timestamp authority {without_password(url)}"
    nonce = secrets.randbits(64)
    der = b""
    try:
        async with http.post(
            url, data=query(digest, nonce), headers={"Content-Type": QUERY_TYPE}, allow_redirects=False
        ) as reply:
            retry_later(who, reply.status, reply.headers.get("Retry-After"))
            if reply.status != 200:
                raise BadData(f"{who} answered HTTP {reply.status}; check its URL")
            while len(der) <= limits.TSA_TOKEN_BYTES and (chunk := await reply.content.readany()):
                der += chunk
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
        raise BadData(f"{who} has no usable URL; it should start with http:// or https://") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Unreachable(f"{who} did not answer: {without_password(str(error)) or 'timed out'}") from None
    with Prefixed(f"{who} sent no good token: "):
        check_token(der, digest, None, nonce=nonce)
    return der
