"""Who may read the console.

A link carries a ticket, which works once and buys the token. So what a history, a log or `ps` keeps of a link is spent.
The browser keeps the token under its origin, and not in a cookie, which it would send to every other port too.
"""

import hmac
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")  # any port, since ssh may forward another


class Access:
    def __init__(self) -> None:
        self._token = secrets.token_urlsafe(32)
        self._tickets: dict[str, bool] = {}  # each with whether only this user may spend it

    def ticket(self, *, own_user_only: bool = False) -> str:
        """`own_user_only` is for a link on a browser's command line, which every user can read."""
        self._tickets[made := secrets.token_urlsafe(18)] = own_user_only
        return made

    def redeem(self, offered: str, client_port: int, server_port: int) -> str | None:
        ticket = next((one for one in self._tickets if _same(one, offered)), None)
        if not ticket or (self._tickets[ticket] and _owner(client_port, server_port) != os.geteuid()):
            return None
        del self._tickets[ticket]
        return self._token

    def admits(self, offered: str) -> bool:
        return _same(self._token, offered)


def foreign(headers: Mapping[str, str], *, is_link: bool) -> str | None:
    """Why a request is not the console's own. Another site may link to a view, which gets it an empty frame."""
    if not _LOOPBACK.fullmatch(host := headers.get("Host", "").lower()):
        return "The console answers only as 127.0.0.1 or localhost."
    is_own = headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
    if headers.get("Origin", f"http://{host}") != f"http://{host}" or not (is_own or is_link):
        return "The console answers no other origin."
    return None


def _same(secret: str, offered: str) -> bool:
    return offered.isascii() and hmac.compare_digest(secret, offered)


def _owner(client_port: int, server_port: int) -> int | None:
    """The user at the other end of an open connection to 127.0.0.1."""
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, local, remote, state, _, _, _, uid, *_ = line.split()
        if (local, remote, state) == (f"0100007F:{client_port:04X}", f"0100007F:{server_port:04X}", "01"):
            return int(uid)
    return None
