"""Whose settings the plugin's hook takes. It has none of its own, and must not start a second record.

No hook stands down for another: a file that names a hook does not prove that it runs. All report to one recorder, which
knows the copies.
"""

from recorderd_durable.paths import home
from recorderd_format.canonical import parse
from recorderd_format.errors import BadData
from recorderd_hook import choices
from recorderd_hook.settings import HookSettings, parse_arguments


def as_installed(plugin: HookSettings) -> HookSettings:
    """Those of the managed hook, or else of the user's. Never a project's, whose file may come with a clone."""
    folder = plugin.environment.get("CLAUDE_CONFIG_DIR") or f"{home(plugin.environment)}/.claude"
    for scope, path in (("managed", "/etc/claude-code/managed-settings.json"), ("user", f"{folder}/settings.json")):
        if arguments := _arguments(path, f"--via={scope}"):
            settings = parse_arguments(arguments, as_hook=True)[0]
            settings.via = plugin.via
            return settings
    return plugin


def _arguments(path: str, via: str) -> list[str]:
    try:
        text = choices.contents(path).removeprefix(b"\xef\xbb\xbf").strip()
        for group in parse(text)["hooks"]["PreToolUse"] if via.encode() in text else ():
            for handler in group["hooks"]:
                if via in handler.get("args", ()):
                    return [word for word in handler["args"] if word.startswith("--")]
    except (OSError, BadData, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return []
