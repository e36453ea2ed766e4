"""Our Claude Code plugin. Its script is a tool until it becomes the hook, so it gets only what any tool may have."""

import os
import re

from recorderd_boundary import procfs
from recorderd_boundary.calls import Access
from recorderd_boundary.view import PathView

_FOLDER = b"/.claude-plugin"
_FILES = (b"hook", b"hooks.json", b"marketplace.json", b"plugin.json")
_SCRIPT_START = b"#!/bin/sh\n# Runs the hook of an installed recorderd,"
_GREP = (b"/usr/bin/grep", b"/bin/grep")
_FOR_PATH = re.compile(rb"-az\0\^PATH=\0/proc/\d+/environ")


def is_own_file(view: PathView, access: Access) -> bool:
    """Whether it only reads or starts what recorderd publishes. All that such a script then does is judged as ever."""
    kind, path, tree = access
    if tree or kind not in ("read", "exec"):
        return False
    if path.endswith(b"/bin/recorderd-hook"):  # whose first line names its Python
        return kind == "read"
    folder, name = os.path.split(path)
    is_its_file = folder.endswith(_FOLDER) and name in _FILES
    plugin = folder if is_its_file else path.removesuffix(_FOLDER) + _FOLDER  # that folder and its parent are listed
    return view.read(plugin + b"/hook", len(_SCRIPT_START)) == _SCRIPT_START


def greps_only_path(thread: int) -> bool:
    """As the script does in Claude Code's environment."""
    return (
        procfs.program(thread) in _GREP
        and bool(_FOR_PATH.fullmatch(b"\0".join(procfs.arguments(thread)[1:])))
        and not any(entry.startswith(b"GREP_OPTIONS=") for entry in procfs.environment(thread))
    )
