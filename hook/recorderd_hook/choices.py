"""The settings of the user's own daemon, and the files in which `recorderd install` keeps them.

They are not arguments of a hook: all the hooks of a session must agree on them, and a URL may hold a password.
"""

from __future__ import annotations

import os

from recorderd_durable.paths import home
from recorderd_format.errors import BadData

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

MACHINE_FILE = "/etc/recorderd/choices.env"
STORED = (
    *("HIVE_TSA_URL", "HIVE_TSA_INTERVAL", "HIVE_WITNESS_URL", "HIVE_WITNESS_WAIT_MS"),
    *("HIVE_PQ", "HIVE_RECORDER_KEYS", "HIVE_ADMISSION"),
)


def user_file(environment: Mapping[str, str]) -> str:
    folder = environment.get("XDG_CONFIG_HOME", "")
    return f"{folder if folder.startswith('/') else home(environment) + '/.config'}/recorderd/choices.env"


def stored(environment: Mapping[str, str]) -> dict[str, str]:
    """The user's choices, over the machine's. Raises `BadData`."""
    return read(MACHINE_FILE) | read(user_file(environment))


def read(path: str) -> dict[str, str]:
    try:
        found = assignments(contents(path))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        if not os.path.lexists(path):  # a home folder that is not this user's
            return {}
        raise BadData(f"{path} cannot be read: {error.strerror}") from None
    if found.keys() - STORED:
        raise BadData(f"each line of {path} must be NAME=VALUE, in UTF-8, with a name of {', '.join(STORED)}")
    return {name: value for name, value in found.items() if value}


def contents(path: str, flags: int = 0) -> bytes:
    """Never waits, since a pipe could have been put in the file's place."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags)
    try:
        parts = [os.read(descriptor, 1 << 16)]
        while len(parts[-1]) == 1 << 16 and len(parts) < 128:
            parts.append(os.read(descriptor, 1 << 16))
        return b"".join(parts)
    finally:
        os.close(descriptor)


def assignments(data: bytes) -> dict[str, str]:
    """The `NAME=VALUE` lines of a `.env` file."""
    found = {}
    for line in map(os.fsdecode, data.removeprefix(b"\xef\xbb\xbf").splitlines()):
        name, _, value = (part.strip() for part in line.strip().removeprefix("export ").partition("="))
        if name and not name.startswith("#"):
            quoted = value[:1] in ("'", '"')
            found[name] = value[1:].partition(value[0])[0] if quoted else value.partition(" #")[0].rstrip()
    return found
