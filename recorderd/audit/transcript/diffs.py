"""Edits as the lines of a unified diff."""

from collections.abc import Iterator
from difflib import unified_diff
from itertools import islice
from typing import Any

from recorderd.audit.transcript.shapes import listed, mapping, text
from recorderd_format import limits
from recorderd_journal.index.coerce import integer


def between(old: str, new: str) -> str:
    """All of both. It has no line numbers, since a tool's input does not say where in the file it applies."""
    before, after = _lines(old), _lines(new)
    if not before or before == after or len(before) + len(after) > limits.TRANSCRIPT_DIFF_LINES:
        return "\n".join([*(f"-{line}" for line in before), *(f"+{line}" for line in after)])
    return "\n".join(islice(unified_diff(before, after, n=limits.TRANSCRIPT_DIFF_LINES, lineterm=""), 3, None))


def of_hunks(hunks: list[Any]) -> str:
    """From Claude Code's `structuredPatch`."""
    lines = []
    for hunk in map(mapping, hunks):
        old, new = (
            f"{integer(hunk.get(f'{side}Start'))},{integer(hunk.get(f'{side}Lines'))}" for side in ("old", "new")
        )
        lines += [f"@@ -{old} +{new} @@", *map(text, listed(hunk.get("lines")))]
    return "\n".join(lines)


def of_patch(patch: str) -> Iterator[tuple[str, str]]:
    """Each file of Codex CLI's `apply_patch`, with its lines."""
    files: list[tuple[str, list[str]]] = [("", [])]
    for line in _lines(patch):
        verb, _, path = line.removeprefix("*** ").partition(" File: ")
        if line.startswith("*** ") and path:
            files.append((path + {"Add": " (new)", "Delete": " (deleted)"}.get(verb, ""), []))
        elif line not in ("*** Begin Patch", "*** End Patch") and (line != "@@" or files[-1][1]):
            files[-1][1].append(line)
    return ((path, "\n".join(lines)) for path, lines in files if path or lines)


def _lines(whole: str) -> list[str]:
    return whole.removesuffix("\n").split("\n") if whole else []
