"""The scope check, which the daemon records and the checker repeats."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from recorderd_format import limits
from recorderd_format.globs import Globs

# The one spelling of a host: lower case, IDNA-encoded, no port or last dot; an IPv6 address in brackets.
_HOST = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*|\[[0-9a-f:.]{2,45}\]")
_DATASET = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:/@-]*")


def is_host(text: str) -> bool:
    return len(text) <= limits.HOST_CHARS and _HOST.fullmatch(text) is not None


def is_dataset(text: str) -> bool:
    return len(text) <= limits.HOST_CHARS and _DATASET.fullmatch(text) is not None


@lru_cache(maxsize=256)  # a fleet's admissions mostly repeat each other's lists
def _globs(patterns: tuple[str, ...], separator: str) -> Globs:
    return Globs(list(patterns), separator)


class Scope:
    """The pattern lists of an `Admission` line."""

    def __init__(self, lists: Mapping[str, Sequence[str]]) -> None:
        self._tools = _globs(tuple(lists["tools"]), "\0")
        self._absolute = _globs(tuple(p for p in lists["paths"] if p.startswith("/")), "/")
        self._relative = _globs(tuple(p for p in lists["paths"] if not p.startswith("/")), "/")
        self._hosts = _globs(tuple(lists["hosts"]), ".")
        self._datasets = _globs(tuple(lists["datasets"]), ".") if "datasets" in lists else None
        self.lists_datasets = self._datasets is not None

    def admits(self, kind: str, name: str) -> bool:
        """`kind` is the name of a list."""
        if kind == "paths":
            return (self._absolute if name.startswith("/") else self._relative).match(name)
        globs = {"tools": self._tools, "hosts": self._hosts, "datasets": self._datasets}[kind]
        return globs is not None and globs.match(name)

    def outside(self, tool: str, touched: Mapping[str, Sequence[str]]) -> dict[str, Any]:
        found = {
            "tool": not self._tools.match(tool),
            "paths": [
                path
                for path in touched.get("paths", ())
                if not (self._absolute if path.startswith("/") else self._relative).match(path)
            ],
            "hosts": [host for host in touched.get("hosts", ()) if not self._hosts.match(host)],
        }
        if self._datasets:
            found["datasets"] = [name for name in touched.get("datasets", ()) if not self._datasets.match(name)]
        return found


def is_outside(outside: Mapping[str, Any]) -> bool:
    return any(outside.values())
