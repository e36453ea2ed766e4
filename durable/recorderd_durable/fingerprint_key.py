"""The fingerprint key's file, which is the one secret on the agent's side."""

import os

from recorderd_format.errors import Prefixed
from recorderd_format.fingerprint import KEY_BYTES, parse_key


def load_or_make(path: str | os.PathLike[str]) -> bytes:
    if not os.access(path, os.F_OK):
        from recorderd_durable import files

        files.make_dir(files.parent(path))
        files.create(path, os.urandom(KEY_BYTES).hex().encode())
    # The agent may have put a pipe in its place.
    with open(path, "rb", buffering=0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        with Prefixed(f"{path}: "):
            return parse_key(file.read(4096) or b"")
