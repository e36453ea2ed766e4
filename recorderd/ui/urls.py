"""The console's URLs. A URL only ever names a session or a filter, which are looked up in the index."""

import os
import re
from collections.abc import Collection, Mapping
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode

from recorderd_format.errors import BadData

_PLAIN_ID = re.compile(r"[A-Za-z0-9_~][A-Za-z0-9._~-]*")
_ENCODED_ID = re.compile(r"!((?:[0-9a-f]{2})*)")


class NotFound(BadData):
    pass


class Address(NamedTuple):
    path: str
    query: Mapping[str, str]

    @classmethod
    def parse(cls, url: str) -> "Address":
        path, _, query = url.partition("?")
        return cls(path, {name: text.strip() for name, text in parse_qsl(query, errors="surrogateescape") if text})

    def get(self, name: str) -> str:
        return self.query.get(name, "")

    def choice(self, name: str, among: Collection[str], usual: str = "") -> str:
        if (text := self.get(name)) and text not in among:
            raise BadData(f"{name} is one of {', '.join(among)}, and not {text}")
        return text or usual

    def number(self, name: str) -> int | None:
        if (text := self.get(name)) and not (text.isascii() and text.isdigit() and len(text) < 13):
            raise BadData(f"{name} is a whole number, and not {text}")
        return int(text) if text else None

    def only(self, *names: str) -> "Address":
        return self._replace(query={name: text for name, text in self.query.items() if name in names})

    def link(self, path: str | None = None, **changes: object) -> str:
        """A change to None or "" takes the name out."""
        query = {name: value for name, value in {**self.query, **changes}.items() if value not in (None, "")}
        return (self.path if path is None else path) + f"?{urlencode(query, errors='replace')}" * bool(query)


def session_address(row: Mapping[str, Any], *, is_ambiguous: bool) -> Address:
    """A forged record may have any id or none, and copies share theirs."""
    session = row["session"] or ""
    name = session if _PLAIN_ID.fullmatch(session) else "!" + session.encode(errors="surrogatepass").hex()
    return Address(f"/sessions/{name}", {"copy": copy_name(row["file"])} if is_ambiguous else {})


def session_named(name: str) -> str:
    encoded = _ENCODED_ID.fullmatch(name)
    try:
        return bytes.fromhex(encoded[1]).decode(errors="surrogatepass") if encoded else name
    except UnicodeDecodeError:
        raise NotFound("no session has this id") from None


def copy_name(file: str) -> str:
    return sha256(os.fsencode(file)).hexdigest()[:12]
