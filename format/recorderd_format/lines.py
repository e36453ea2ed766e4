"""One line of a record: its body, hash and signatures, and its time."""

import time
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any

from recorderd_format.canonical import canonical
from recorderd_format.errors import BadData
from recorderd_format.signing import PqSigningKey, SigningKey

Line = dict[str, Any]


def signed(text: bytes, digest: str, key: SigningKey, pq_key: PqSigningKey | None = None) -> bytes:
    """The line as stored: the canonical body with the three other fields at the end."""
    second = f',"sig_pq":"{pq_key.sign(text)}"' if pq_key else ""
    return text[:-1] + f',"hash":"{digest}","sig":"{key.sign(text)}"{second}}}\n'.encode()


def sign_line(body: Line, key: SigningKey, pq_key: PqSigningKey | None = None) -> tuple[bytes, str]:
    """The line as stored, and its hash."""
    text = canonical(body)
    digest = sha256(text).hexdigest()
    return signed(text, digest, key, pq_key), digest


def signed_text(line: Line) -> bytes:
    """What a line's hash and signatures cover."""
    body = line.copy()
    for name in ("hash", "sig", "sig_pq"):
        body.pop(name, None)
    return canonical(body)


def session_fp(session: str) -> str:
    """The name under which witnesses know a record. A lone surrogate counts as U+FFFD, as it does in JavaScript."""
    return sha256(session.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()).hexdigest()


def now_ms() -> int:
    return time.time_ns() // 1_000_000


@lru_cache(maxsize=4)
def _whole_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def format_time(ms: int) -> str:
    return f"{_whole_second(ms // 1000)}.{ms % 1000:03}Z"


def parse_time(text: object) -> int:
    """Milliseconds since 1970, from ISO 8601 in UTC."""
    try:
        if isinstance(text, str) and text.endswith("Z"):
            return round(datetime.fromisoformat(text).timestamp() * 1000)
    except ValueError:
        pass
    raise BadData("not a time in UTC, such as 2027-01-02T07:30:01.174Z")
