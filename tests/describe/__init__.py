from recorderd_format import names
from recorderd_format.fingerprint import Fingerprinter
from recorderd_hook.describe import describe

KEY = bytes(range(32))
MARKER = names.MALFORMED_NAME


def call(tool, given, *, cwd="/p", project="/p"):
    """The message for one `PreToolUse`."""
    event = {"session_id": "s", "hook_event_name": "PreToolUse", "cwd": str(cwd), "tool_name": tool}
    return describe({**event, "tool_input": given}, Fingerprinter(KEY), str(project))


def hosts(command):
    message = call("Bash", {"command": command})
    assert "partial" not in message
    return set(message["touched"]["hosts"])
