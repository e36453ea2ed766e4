"""A witness's configuration, and readers for its seed, token and list of recorder keys."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from recorderd_format import limits
from recorderd_format.errors import BadData, Prefixed
from recorderd_format.key_json import KeyJson
from recorderd_format.signing import PublicKey

Secret = TypeVar("Secret")


@dataclass(frozen=True)
class WitnessConfig:
    host: str = "127.0.0.1"
    port: int = 0  # any that is free
    database_url: str | None = field(default=None, repr=False)
    seed: bytes | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    recorder_keys: frozenset[str] = frozenset()  # empty to serve all
    rate_limit: int = limits.WITNESS_RATE
    tls_cert: Path | None = None
    tls_key: Path | None = None


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(limits.WITNESS_SETTING_BYTES + 1)
    if len(data) > limits.WITNESS_SETTING_BYTES:
        raise BadData(f"{path} is longer than {limits.WITNESS_SETTING_BYTES:,} bytes")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadData(f"{path} is not UTF-8; save it as UTF-8") from None


def secret(read: Callable[[str, object], Secret], file: Path | None, variable: str, credential: str) -> Secret | None:
    """From the file that was named, else the variable, else the systemd credential of that name."""
    if file:
        return read(read_text(file), file)
    if os.environ.get(variable):
        return read(os.environ[variable], variable)
    if (credentials := os.environ.get("CREDENTIALS_DIRECTORY")) and (given := Path(credentials, credential)).exists():
        return read(read_text(given), given)
    return None


def read_seed(text: str, source: object) -> bytes:
    if not re.fullmatch("[0-9a-fA-F]{64}", text.strip()):
        raise BadData(f"{source} should hold a seed of 64 hex characters, as `openssl rand -hex 32` prints")
    return bytes.fromhex(text.strip())


def read_token(text: str, source: object) -> str:
    if not re.fullmatch("[!-~]{1,1024}", text.strip()):
        raise BadData(f"{source} should hold a token: one word of ASCII, as `openssl rand -hex 32` prints")
    return text.strip()


def read_recorder_keys(sources: Iterable[str]) -> frozenset[str]:
    """Each source is a key, a `key.json`, or a file of keys, one a line, where `#` starts a comment."""
    return frozenset(key for source in sources for key in ([source] if _is_key(source) else _keys_in(Path(source))))


def _keys_in(path: Path) -> list[str]:
    if not path.exists():
        raise BadData(f"{path} is neither a recorder's key nor a file")
    text = read_text(path).strip()
    if text.startswith("{"):
        with Prefixed(f"{path}: "):
            keys: list[Any] = [KeyJson(text.encode()).fields.get("public_key")]
    else:
        keys = [key for line in text.splitlines() if (key := line.partition("#")[0].strip())]
    if not keys or not all(map(_is_key, keys)):  # an empty list would serve everyone
        raise BadData(f"{path} should be a recorder's key.json, or hold recorders' public keys, one a line")
    return list(map(str, keys))


def _is_key(text: object) -> bool:
    try:
        PublicKey(text)
    except BadData:
        return False
    return True
