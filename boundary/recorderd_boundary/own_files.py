"""Files that a program uses by itself, and that no policy should admit for every process."""

import os
from collections.abc import Iterable
from contextlib import suppress

from recorderd_boundary import plugin, procfs
from recorderd_boundary.calls import Access
from recorderd_boundary.view import PathView
from recorderd_durable.paths import SOCKET_NAME

API_CODE = b"/recorderd/api/"
_MOST_REMEMBERED = 1024
_BASH = (b"/usr/bin/bash", b"/bin/bash")
_INTERACTIVE = frozenset((b"-i", b"-l", b"-il", b"-li", b"--login", b"--norc", b"--noprofile"))


class OwnFiles:
    def __init__(self, view: PathView, hook_paths: Iterable[str]) -> None:
        self._view = view
        self._hook_paths = tuple(os.fsencode(path).rstrip(b"/") + b"/" for path in hook_paths)
        self._with_api: dict[bytes, None] = {}  # by `auxv`, which a fork keeps and a new program does not

    def imports_api(self, thread: int) -> None:
        self._with_api[procfs.read(thread, "auxv")] = None
        if len(self._with_api) > _MOST_REMEMBERED:
            del self._with_api[next(iter(self._with_api))]

    def holds(self, thread: int, access: Access) -> bool:
        kind, path, tree = access
        if b"/.bash_history" in path:
            return not tree and self._is_shell_at_terminal(thread)
        if not self._with_api or tree:
            return False
        if (path + b"/").startswith(self._hook_paths):
            is_apis = kind != "write" or not self._is_in_hook_folder(path)
        else:  # it opens the folders above its files, to sync them
            is_apis = kind == "read" and any(own.startswith(path.rstrip(b"/") + b"/") for own in self._hook_paths)
        return is_apis and procfs.read(thread, "auxv") in self._with_api

    def is_plugins(self, access: Access) -> bool:
        """Apart from `holds`, since it reads a file."""
        return plugin.is_own_file(self._view, access)

    def _is_in_hook_folder(self, path: bytes) -> bool:
        """Whether it is there already, beside the socket: the key, or a spool that holds others' events."""
        beside = os.path.join(os.path.dirname(path), os.fsencode(SOCKET_NAME))
        return bool(self._view.status(path) and self._view.status(beside))

    def _is_shell_at_terminal(self, thread: int) -> bool:
        with suppress(FileNotFoundError):
            return (
                procfs.program(thread) in _BASH
                and _INTERACTIVE.issuperset(procfs.arguments(thread)[1:])
                and os.readlink(f"/proc/{thread}/fd/0").startswith(("/dev/pts/", "/dev/tty"))
            )
        return False
