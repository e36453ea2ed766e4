"""The paths, hosts and datasets that a tool call names. Nothing else of its input comes out."""

from __future__ import annotations

import os

from recorderd_format import limits, names
from recorderd_format.native import quote
from recorderd_hook.touched.collector import Collector, OverBudget

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_hook.event import Event

# The fields that are read, at any depth of the input, by their names in lower case and without "_" or "-".
_FIELDS = {
    name + plural: kind
    for kind, listed in {
        "path": "path filepath notebookpath dirpath absolutepath",
        "address": "url uri",
        "endpoint": "endpoint",
        "host": "host hostname",
        "dataset": "dataset datasetid feed feedid product productid",
        "command": "command cmd",
    }.items()
    for name in listed.split()
    for plural in ("", "s")
}
_PATTERN_FIELDS = {"Glob": "pattern", "glob": "pattern", "read_many_files": "include"}
_SLASH_COMMANDS = ("Skill", "SlashCommand")  # their `command` is a prompt
_SHELLS = ("Bash", "Monitor", "run_shell_command", "exec_command", "shell", "bash")
_FOLDER_FIELDS = ("dir_path", "workdir", "cwd")  # where a command runs
_NOT_ON_DISK = tuple(f"{kind}path" for kind in "x json jmes url uri api route request endpoint key field node".split())
_SEARCHES = ("Grep", "grep_search", "search_file_content")
_DATASET_START = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

_LONG = 64 * limits.KIB


def touched(event: Event, project_dir: str) -> tuple[dict[str, list[str]], bool]:
    """The `touched` of a `PreToolUse`, and whether that is all."""
    collector = Collector()
    try:
        paths = collect(event, project_dir, collector)
    except Exception:  # whatever went wrong, the call is still recorded, and counts as outside
        paths, collector.complete = set(), False
    lists, room = {}, limits.TOUCHED_BYTES
    for kind, entries in (("hosts", collector.hosts), ("paths", paths), ("datasets", collector.datasets)):
        kept = []
        for entry in sorted(entries)[: limits.TOUCHED_ENTRIES]:
            room -= len(quote(entry).encode()) + 1
            if room >= 0:
                kept.append(entry)
        collector.complete &= len(kept) == len(entries)
        if kept or kind != "datasets":
            lists[kind] = kept
    return lists, collector.complete


def collect(event: Event, project_dir: str, collector: Collector) -> set[str]:
    """Fills `collector`, and returns its paths as they are recorded."""
    root, cwd = _folder(project_dir or event.get("project_dir")), _folder(event.get("cwd"))
    cwd = collector.cwd = cwd or root or os.getcwd()
    try:
        patterns = _read_call(event.get("tool_name"), event.get("tool_input"), collector)
    except OverBudget:
        patterns, collector.complete = [], False
    if not collector.paths and not patterns and collector.folders <= {root}:
        return set()
    from recorderd_hook.touched.paths import resolve

    return resolve(collector, patterns, cwd, root)


def _folder(value: object) -> str:
    return os.path.abspath(value) if isinstance(value, str) and 0 < len(value) <= limits.PATH_CHARS else ""


def _read_call(tool: object, given: Any, collector: Collector) -> list[str]:
    """Returns the call's glob patterns."""
    if tool == "apply_patch":  # its `command` is no shell command, and the patch's lines are content
        from recorderd_hook.touched.paths import read_patch

        for patch in given.values() if isinstance(given, dict) else [given]:
            if isinstance(patch, str):
                collector.paths.update(dict.fromkeys(read_patch(patch, collector)))
        return []
    collector.in_shell = tool in _SHELLS
    for field in _FOLDER_FIELDS if isinstance(given, dict) else ():
        if isinstance(folder := given.get(field), str) and folder.isprintable():
            collector.cwd = os.path.join(collector.cwd, os.path.expanduser(folder))
    if tool not in _SLASH_COMMANDS:
        _read_fields(given, collector, about_files=isinstance(tool, str) and "file" in tool.lower())
    if not isinstance(given, dict) or not isinstance(tool, str):
        return []
    if tool == "web_fetch" and isinstance(given.get("prompt"), str):  # Gemini CLI takes the URLs out of a sentence
        from recorderd_hook.touched.hosts import read_text

        read_text(given["prompt"], collector)
    if tool in _PATTERN_FIELDS:
        patterns = given.get(_PATTERN_FIELDS[tool])
        return [p for p in (patterns if isinstance(patterns, list) else [patterns]) if isinstance(p, str)] or ["*"]
    return ["*"] if tool in _SEARCHES else []


def _read_fields(given: object, collector: Collector, *, about_files: bool) -> None:
    waiting: list[tuple[str | None, Any]] = [(None, given)]
    while waiting:
        kind, value = waiting.pop()
        if isinstance(value, dict):
            for name, item in value.items():
                plain = name.lower().replace("_", "").replace("-", "")
                inner = _FIELDS.get(plain) or ("address" if plain.endswith(("url", "urls")) else None)
                if not inner and plain in ("source", "sources", "destination", "destinations"):
                    inner = "file or text" if about_files else "path or text"
                elif not inner and plain.endswith(("path", "paths")) and not plain.rstrip("s").endswith(_NOT_ON_DISK):
                    inner = "file or text"
                if inner == "command" and (vector := _argument_vector(plain, item, value.get("args"))):
                    _read_command(" ".join(["'" + word.replace("'", "'\\''") + "'" for word in vector]), collector)
                elif inner or isinstance(item, (dict, list)):
                    waiting.append((inner, item))
        elif isinstance(value, list):
            if kind or not {dict, list}.isdisjoint(map(type, value)):
                waiting += [(kind, item) for item in value if kind or isinstance(item, (dict, list))]
        elif kind == "dataset" and type(value) is int:
            _read_value(kind, str(value), collector)
        elif kind and isinstance(value, str) and value:
            _read_value(kind, value, collector)


def _argument_vector(field: str, command: Any, arguments: object) -> list[str]:
    """A program and its arguments, which no shell splits. Empty if the field holds a script, or a list of them."""
    words = command if isinstance(command, list) else [command, *arguments] if isinstance(arguments, list) else []
    if field.endswith("s") or not words or not all(isinstance(word, str) for word in words):
        return []
    return [] if any(sign in words[0] for sign in " \t\n;&|$`<>") else words


def _read_value(kind: str, text: str, collector: Collector) -> None:
    collector.spend()
    if kind == "command":
        _read_command(text, collector)
    elif kind == "dataset":
        collector.datasets.add(text if _is_dataset(text) else names.MALFORMED_NAME)
    elif kind == "path" and "://" not in text:
        collector.paths[text] = None
    elif kind in ("file or text", "path or text"):
        from recorderd_hook.touched.paths import looks_like_path

        if looks_like_path(text, collector.cwd, of_a_file=kind == "file or text"):
            collector.paths[text] = None
    else:
        from recorderd_hook.touched.hosts import read_field

        read_field(kind, text, collector)


def _is_dataset(text: str) -> bool:
    """`scope.is_dataset` without `re`, less a URL with a password."""
    return (
        len(text) <= limits.HOST_CHARS
        and text[0] in _DATASET_START
        and not text.strip(_DATASET_START + ".:/@-")
        and not ("://" in text and "@" in text)
    )


def _read_command(command: str, collector: Collector) -> None:
    from recorderd_hook.touched.programs import may_name_a_file, may_name_a_host

    # The parser steps over a long here-document faster than its words can be looked at.
    if (len(command) > _LONG and "<<'" in command[:_LONG]) or may_name_a_file(command) or may_name_a_host(command):
        from recorderd_hook.touched.commands import read_command

        read_command(command, collector)
    elif collector.in_shell:
        collector.folders.add(collector.cwd)
