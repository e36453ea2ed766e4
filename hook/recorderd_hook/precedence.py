"""Whose settings a hook takes where a runtime has several.

No hook stands down for another: a file that names a hook does not prove that it runs. The recorder knows the copies of
an event by their fingerprints, so all hooks that report to one recorder must make those alike.
"""

import os
from _json import scanstring

from recorderd_format.canonical import parse
from recorderd_format.errors import BadData
from recorderd_hook import choices
from recorderd_hook.runtimes import settings_file
from recorderd_hook.settings import HookSettings, parse_arguments

# Never a project's, whose file may come with a clone.
_FOLLOWS = {"run": ("managed",), "user": ("managed",), "project": ("managed", "user"), "plugin": ("managed", "user")}


def in_effect(own: HookSettings, *, as_hook: bool = True) -> HookSettings:
    """Those of the managed hook, or else of the user's, if it has the same recorder. The plugin has none of its own."""
    others = [
        parse_arguments(arguments, as_hook=as_hook)[0]
        for scope in _FOLLOWS.get(own.via or "", ())
        if (arguments := _arguments(own.runtime, scope, settings_file(own.runtime, scope, own.environment)))
    ]
    if own.via != "plugin":
        others = [other for other in others if os.path.realpath(other.socket) == os.path.realpath(own.socket)]
    first = others[0] if others else own
    if own.via != "plugin":  # a record vouches for one journal: the heads of a second would be missing from the first
        first.journal = own.journal and next(one.journal for one in (*others, own) if one.journal)
    first.via = own.via
    return first


def _arguments(runtime: str, scope: str, path: str) -> list[str]:
    via = f"--via={scope}"
    try:
        text = choices.contents(path).removeprefix(b"\xef\xbb\xbf").strip()
        if via.encode() not in text:
            return []
        if runtime != "claude-code":
            return [f"--runtime={runtime}", *_rest_of_command(text.decode(), via)]
        for group in parse(text)["hooks"]["PreToolUse"]:
            for handler in group["hooks"]:
                if via in handler.get("args", ()):
                    return [word for word in handler["args"] if word.startswith("--")]
    except (OSError, BadData, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return []


def _rest_of_command(text: str, start: str) -> list[str]:
    """From a string in TOML or in JSON with comments, whose parsers would double the hook's time."""
    command = scanstring(text, text.index(start))[0].removesuffix("; exit 0")
    if "'" not in command:
        return command.split()
    import shlex

    return shlex.split(command)
