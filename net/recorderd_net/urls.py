"""URLs and host names."""

import ipaddress
import re


def without_password(text: str) -> str:
    """Text for a log, less the user and password of any URL in it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
