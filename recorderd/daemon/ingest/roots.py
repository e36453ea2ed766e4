"""Moves a call's paths from the root that its hook took to the record's, which the agent cannot choose."""

from posixpath import join, normpath

from recorderd_format import limits
from recorderd_format.native import quote


def rebased(paths: list[str], claimed: str | None, root: str) -> tuple[list[str], bool]:
    """The paths, and whether that is all. A hook that claims no root is taken to have used the record's."""
    moved: list[str] = []
    inside, room = root.rstrip("/") + "/", limits.MESSAGE_BYTES
    for path in paths:
        if claimed not in (None, root) or path.startswith("/") or ".." in path:
            path = "/" + normpath(join(claimed or root, path)).lstrip("/")
            path = "." if path == root else path.removeprefix(inside)
        if (room := room - len(quote(path).encode())) < 0:  # a long root could make the line too long to check
            return moved, False
        moved.append(path)
    return moved, True
