"""Paths as the scope check wants them: relative inside the project, absolute outside it."""

import os

from recorderd_format import limits
from recorderd_hook.touched.collector import Collector

_PATCH_HEADERS = ("Add File:", "Update File:", "Delete File:", "Move to:")
_NAME_CHARS = 255  # no file system has longer names
_ALTERNATIVES = 64


def read_patch(patch: str, collector: Collector) -> list[str]:
    """The files of one of Codex CLI's patches. It trims a line before it looks for a header."""
    end, files = 0, []
    while (at := patch.find("*** ", end)) >= 0:
        collector.spend()
        start, end = patch.rfind("\n", end, at) + 1, patch.find("\n", at) % (len(patch) + 1)
        if not patch[start:at].strip() and patch.startswith(_PATCH_HEADERS, at + 4):
            files.append(patch[at:end].partition(":")[2].strip())
    return files


def looks_like_path(text: str, cwd: str, *, of_a_file: bool) -> bool:
    """For a field that may hold content, an address or a query in place of a path."""
    path = os.path.join(cwd, expanded(text)).encode(errors="replace")
    if not is_path(text) or "://" in text:
        return False
    if os.path.lexists(path) or (os.path.dirname(text).strip("/") and os.path.isdir(os.path.dirname(path))):
        return True
    if text.startswith("//") or any(sign in text for sign in " ()[]{}<>;:,=+*?|$@'\"\\"):
        return False
    _, dot, extension = text.rpartition(".")
    return text.startswith(("/", "./", "../", "~/")) or (of_a_file and bool(dot) and len(extension) <= 5)


def resolve(collector: Collector, patterns: list[str], cwd: str, root: str) -> set[str]:
    """Each path as written and where its links lead. With no root, all are absolute: none passes for being inside."""
    resolved = _PathSet(collector, root)
    for folder in collector.folders:
        resolved.add(cwd, folder)
    resolved.named = {name for name in resolved.named if name.startswith("/")}  # to work in the project names nothing
    if not patterns:
        for path in collector.paths:
            for spelling in {path, path.strip()}:  # some runtimes trim it
                resolved.add(cwd, spelling)
        return resolved.named
    for base in {*collector.paths, *map(str.strip, collector.paths)} or {"."}:
        for pattern in patterns:
            for alternative in alternatives(pattern, collector):
                if not resolved.has_room(alternative + base):
                    return resolved.named
                fixed = _fixed_part(alternative)
                absolute = fixed.startswith(("/", "~"))
                if collector.paths or not absolute:
                    resolved.add(cwd, base)
                leaves = absolute or fixed.partition("/")[0] == ".."
                resolved.add(os.path.join(cwd, expanded(base)), fixed, only_links=not leaves)
    return resolved.named


class _PathSet:
    def __init__(self, collector: Collector, root: str) -> None:
        self.named: set[str] = set()
        self._collector = collector
        self._room = 2 * limits.TOUCHED_BYTES  # each part of a path costs a system call
        self._roots = [_normal(root), _real(root)] if root else []

    def has_room(self, text: str) -> bool:
        self._room -= len(text) + 1
        self._collector.complete &= self._room >= 0
        return self._room >= 0

    def add(self, cwd: str, path: str, *, only_links: bool = False) -> None:
        if not path.isascii():  # a runtime opens U+FFFD in place of a lone surrogate
            path = path.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
        full = os.path.join(cwd, expanded(path))
        written = _normal(full)
        if "\0" in full or not is_path(written):
            self._collector.complete = False
            return
        if not self.has_room(full):
            return
        name = self._name(written)
        if not only_links:
            self.named.add(_without_query(name))
        # The kernel follows a link before it takes the ".." after it; a runtime that tidies the path first does not.
        for spelling in {full, written} if ".." in full else {written}:
            reached = self._name(_real(spelling))
            if not is_path(reached):
                self._collector.complete = False
            elif reached != name:
                self.named.add(_without_query(reached))

    def _name(self, path: str) -> str:
        for root in self._roots:
            if path == root:
                return "."
            if path.startswith(prefix := root.rstrip("/") + "/"):
                return path[len(prefix) :]
        return path


def expanded(path: str) -> str:
    return os.path.expanduser(path) if path.startswith("~") and path.partition("/")[0].isprintable() else path


def _normal(path: str) -> str:
    return "/" + os.path.normpath(path).lstrip("/")  # `normpath` keeps two leading slashes


def _real(path: str) -> str:
    return os.path.realpath(path.encode()).decode(errors="replace")  # as bytes, whatever the locale


def _without_query(path: str) -> str:
    """A tool's `path` may be a URL's, with a token after the "?"."""
    before, mark, query = path.partition("?")
    return before + mark if "=" in query else path


def is_path(text: str) -> bool:
    """Text in a path's field that is too long for one, or has several lines, may be content."""
    return (
        len(text) <= limits.PATH_CHARS
        and (text.isprintable() or not any(c < " " or "\ud800" <= c <= "\udfff" for c in text))
        and (len(text) <= _NAME_CHARS or max(map(len, text.split("/"))) <= _NAME_CHARS)
    )


def alternatives(pattern: str, collector: Collector) -> list[str]:
    """Spell out the braces of a pattern that could leave its folder through them."""
    if "{" not in pattern or not any(sign in pattern for sign in ("..", "{/", ",/", "{~", ",~", "}/", "}~")):
        return [pattern]
    done, waiting = [], [pattern]
    for _ in range(_ALTERNATIVES):
        text = waiting.pop()
        start = text.rfind("{")
        end = text.find("}", start)
        if start < 0 or end < 0:
            done.append(text)
        else:
            choices = text[start + 1 : end].split(",", _ALTERNATIVES)
            waiting += [text[:start] + choice + text[end + 1 :] for choice in choices]
        if not waiting:
            return done
        if len(text) > limits.PATH_CHARS:
            break
    collector.complete &= not any(sign in pattern for sign in ("..", "{/", ",/", "~"))
    return [pattern]


def _fixed_part(pattern: str) -> str:
    """What comes before a pattern's first wildcard, after each ".." has taken back a part."""
    if ".." in pattern:
        pattern = os.path.normpath("/".join([part for part in pattern.split("/") if part != "**"]))
    wild = min([at for sign in "*?[{(" if (at := pattern.find(sign)) >= 0], default=-1)
    return pattern if wild < 0 else pattern[: pattern.rfind("/", 0, wild) + 1] or "."
