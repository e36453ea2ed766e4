"""An upstream's URL and its proxy. Quick to import, so that a launcher can check them before it starts anything."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from recorderd_format.errors import BadData
from recorderd_net.urls import is_loopback


def base_url(text: str) -> URL:
    """The text may hold a credential, so no message quotes it."""
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise BadData("an upstream must be a URL such as https://api.anthropic.com")
    if url.raw_user or url.raw_password or url.raw_query_string or url.raw_fragment:
        raise BadData(f"the URL of the upstream {url.host} has a user, a query or a fragment, which cannot be relayed")
    return url


def proxy_for(url: URL, environment: Mapping[str, str]) -> URL | None:
    def variable(name: str) -> str:
        return (environment.get(name) or environment.get(name.upper()) or "").strip()

    text = variable(f"{url.scheme}_proxy") or variable("all_proxy")
    exempt = variable("no_proxy").lower().replace(",", " ").split()
    if not text or is_loopback(url.host or "") or any(_exempts(entry, url) for entry in exempt):
        return None
    try:
        proxy = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        proxy = URL()
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise BadData(f"{url.scheme}_proxy or all_proxy is not an HTTP proxy's URL, such as http://proxy:3128")
    return proxy


def _exempts(entry: str, url: URL) -> bool:
    """The forms that the runtimes take between them; `urllib` knows neither `*.name` nor networks."""
    host = url.host or ""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    suffix = "." + entry.removeprefix("*").removeprefix(".")
    return entry == "*" or f".{host}".endswith(suffix) or f".{host}:{url.port}".endswith(suffix)
