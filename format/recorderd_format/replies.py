"""What all who speak HTTP make of a reply, a URL or a host."""

import ipaddress
import re
import time
from email.utils import mktime_tz, parsedate_tz

from recorderd_format import limits
from recorderd_format.errors import Unreachable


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


def without_password(text: str) -> str:
    """Text for a log, less the user and password of any URL in it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
