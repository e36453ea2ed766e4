"""A policy's `!` patterns. The format has none, so what they exclude is recorded as a reserved entry of `touched`."""

from collections.abc import Mapping, Sequence

from recorderd_format import names
from recorderd_format.scope import Scope

_MARKS = {"paths": names.EXCLUDED_PATH, "hosts": names.EXCLUDED_NAME, "datasets": names.EXCLUDED_NAME}


def split(patterns: Sequence[str]) -> tuple[list[str], list[str]]:
    """The patterns that admit, and those that exclude, less their `!`."""
    return [p for p in patterns if not p.startswith("!")], [p[1:] for p in patterns if p.startswith("!")]


def excluded_name(entry: str) -> str | None:
    """What a reserved entry stands for: empty if it does not say, and None if this is no such entry."""
    return next((entry[len(mark) :] for mark in _MARKS.values() if entry.startswith(mark)), None)


class Exclusions:
    def __init__(self, lists: Mapping[str, Sequence[str]]) -> None:
        admitted = {kind: split(patterns)[0] for kind, patterns in lists.items()}
        excluded = {kind: split(patterns)[1] for kind, patterns in lists.items()}
        # A folder goes with all that it holds, and the reverse: copying or searching it reads them.
        folders = [p if p.endswith("*/**") else p.removesuffix("/**") or "/" for p in excluded["paths"]]
        excluded["paths"] = [*folders, *(f"{folder.rstrip('/')}/**" for folder in folders)]
        self._signed, self._admitted, self._excluded = Scope(lists), Scope(admitted), Scope(excluded)

    @classmethod
    def of(cls, lists: Mapping[str, Sequence[str]]) -> "Exclusions | None":
        return cls(lists) if any(p.startswith("!") for patterns in lists.values() for p in patterns) else None

    def marked(self, tool: str, touched: Mapping[str, Sequence[str]], root: str | None) -> dict[str, list[str]]:
        """`touched`, with a reserved entry for each name that is excluded and that the format's check would admit."""
        marked = {kind: list(entries) for kind, entries in touched.items()}
        # An absolute pattern may point into the project. One that covers all of it is meant for its surroundings.
        prefix = root.rstrip("/") + "/" if root and not self._excluded.admits("paths", root) else ""
        for kind, mark in _MARKS.items():
            for name in touched.get(kind, ()):
                spellings = [name, prefix + name] if kind == "paths" and not name.startswith("/") else [name]
                if self._excludes(kind, spellings):
                    # An admission is refused if it matches the bare mark, but it could match a longer entry.
                    marked[kind].append(mark if self._signed.admits(kind, mark + name) else mark + name)
        if self._excludes("tools", [tool]):
            marked.setdefault("paths", []).append(names.EXCLUDED_TOOL)
        return marked

    def _excludes(self, kind: str, spellings: list[str]) -> bool:
        if not self._signed.admits(kind, spellings[0]):
            return False
        # To the format, `!.env` admits a file of that very name.
        return any(self._excluded.admits(kind, name) for name in spellings) or (
            spellings[0].startswith("!") and not self._admitted.admits(kind, spellings[0])
        )
