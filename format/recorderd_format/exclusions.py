"""A policy's `!` patterns. The format has none, so what they exclude is recorded as a reserved entry of `touched`."""

from collections.abc import Mapping, Sequence

from recorderd_format import names
from recorderd_format.scope import Scope

_MARKS = {"paths": names.EXCLUDED_PATH, "hosts": names.EXCLUDED_NAME, "datasets": names.EXCLUDED_NAME}


def split(patterns: Sequence[str]) -> tuple[list[str], list[str]]:
    """The patterns that admit, and those that exclude, less their `!`."""
    return [p for p in patterns if not p.startswith("!")], [p[1:] for p in patterns if p.startswith("!")]


def whole_folders(patterns: Sequence[str]) -> list[str]:
    """An excluded folder goes with all that it holds, and the reverse: copying or searching it reads them."""
    folders = [p if p.endswith("*/**") else p.removesuffix("/**") or "/" for p in patterns]
    return [*folders, *(f"{folder.rstrip('/')}/**" for folder in folders)]


def excluded_name(entry: str) -> str | None:
    """What a reserved entry stands for: empty if it does not say, and None if this is no such entry."""
    return next((entry[len(mark) :] for mark in _MARKS.values() if entry.startswith(mark)), None)


class Exclusions:
    def __init__(self, lists: Mapping[str, Sequence[str]]) -> None:
        admitted = {kind: split(patterns)[0] for kind, patterns in lists.items()}
        excluded = {kind: split(patterns)[1] for kind, patterns in lists.items()}
        excluded["paths"] = whole_folders(excluded["paths"])
        self._signed, self._admitted, self._excluded = Scope(lists), Scope(admitted), Scope(excluded)

    @classmethod
    def of(cls, lists: Mapping[str, Sequence[str]]) -> "Exclusions | None":
        return cls(lists) if any(p.startswith("!") for patterns in lists.values() for p in patterns) else None

    def marked(self, tool: str, touched: Mapping[str, Sequence[str]], root: str | None) -> dict[str, list[str]]:
        """`touched`, with a reserved entry for each name that is excluded and that the format's check would admit."""
        marked = {kind: list(entries) for kind, entries in touched.items()}
        for kind, mark in _MARKS.items():
            for name in touched.get(kind, ()):
                if self._signed.admits(kind, name) and self.excludes(kind, name, root):
                    # An admission is refused if it matches the bare mark, but it could match a longer entry.
                    marked[kind].append(mark if self._signed.admits(kind, mark + name) else mark + name)
        if self._signed.admits("tools", tool) and self.excludes("tools", tool, root):
            marked.setdefault("paths", []).append(names.EXCLUDED_TOOL)
        return marked

    def excludes(self, kind: str, name: str, root: str | None) -> bool:
        if self._excluded.admits(kind, name):
            return True
        # An absolute pattern may point into the project. One that covers all of it is meant for its surroundings.
        if root and kind == "paths" and not name.startswith("/"):
            absolute = f"{root.rstrip('/')}/{name}"
            if self._excluded.admits(kind, absolute) and not self._excluded.admits(kind, root):
                return True
        # To the format, `!.env` admits a file of that very name.
        return name.startswith("!") and not self._admitted.admits(kind, name)
