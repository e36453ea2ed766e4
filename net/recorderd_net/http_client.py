"""The HTTP session for witnesses and timestamp authorities, and which of their replies mean "try later"."""

import time
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from typing import Any
from urllib.request import getproxies_environment, proxy_bypass

import aiohttp
from yarl import URL

from recorderd_format import limits
from recorderd_format.errors import BadData, Unreachable
from recorderd_net.urls import is_loopback


def http_session() -> aiohttp.ClientSession:
    """Call it in the event loop that will use it. Redirects are each request's to refuse."""
    proxies = _proxies()

    @lru_cache(maxsize=256)
    def proxy_for(scheme: str, host: str, port: int | None) -> URL | None:
        # A proxy's loopback is not ours.
        return None if is_loopback(host) or proxy_bypass(f"{host}:{port}") else proxies.get(scheme)

    # aiohttp's `trust_env` reads the environment and ~/.netrc again, in a thread, for every request.
    class Proxied(aiohttp.ClientRequest):
        def __init__(self, method: str, url: URL, **options: Any) -> None:
            super().__init__(method, url, **{**options, "proxy": proxy_for(url.scheme, url.host, url.port)})

    return aiohttp.ClientSession(
        # No limit on all hosts together, or one that hangs would take the others' connections.
        connector=aiohttp.TCPConnector(limit=0, limit_per_host=limits.VOUCHER_CONNECTIONS),
        timeout=aiohttp.ClientTimeout(total=limits.VOUCHER_ANSWER_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        request_class=Proxied if proxies else aiohttp.ClientRequest,
        headers={"User-Agent": "recorderd", "Accept-Encoding": "identity"},
        auto_decompress=False,
    )


def _proxies() -> dict[str, URL]:
    named, proxies = getproxies_environment(), {}
    for scheme in ("http", "https"):
        if text := named.get(scheme) or named.get("all"):
            try:
                proxies[scheme] = URL(text if "://" in text else f"http://{text}")
            except ValueError:
                raise BadData(f"{scheme}_proxy or all_proxy is not a URL such as http://proxy:3128") from None
    return proxies


def retry_later(who: str, status: int, retry_after: str | None) -> None:
    """Raises `Unreachable` if the status says that the same request may succeed later."""
    if status in (408, 429) or status >= 500:
        raise Unreachable(f"{who} answered HTTP {status}", _seconds(retry_after or ""))


def _seconds(retry_after: str) -> float | None:
    """The header holds a number of seconds or a date."""
    try:
        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time.time() if date else int(retry_after)
    except (ValueError, OverflowError):
        return None
    return max(0, min(seconds, limits.VOUCHER_RETRY_AFTER_SECONDS))
