from typing import Literal, NamedTuple


class Finding(NamedTuple):
    check: Literal["hooks", "settings", "socket", "keys", "spool", "policy", "witness", "authority", "clock"]
    status: Literal["ok", "warning", "problem"]  # a problem keeps events from being recorded or attested as asked
    message: str
    fix: str | None = None
