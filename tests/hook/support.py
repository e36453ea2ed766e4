from hypothesis import strategies as st

from recorderd.daemon.ingest.messages import read_message
from recorderd_format import limits, names
from recorderd_format.canonical import canonical
from recorderd_format.fingerprint import Fingerprinter
from recorderd_format.scope import is_dataset, is_host
from recorderd_hook.describe import describe

KEY = bytes(range(32))
MARKER = names.MALFORMED_NAME
TEXT = st.text(st.characters(exclude_categories=()), max_size=20)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


def call(tool, given, *, cwd="/p", project="/p"):
    """The message for one `PreToolUse`."""
    event = {"session_id": "s", "hook_event_name": "PreToolUse", "cwd": str(cwd), "tool_name": tool}
    return accepted(describe({**event, "tool_input": given}, Fingerprinter(KEY), str(project)))


def hosts(command):
    message = call("Bash", {"command": command})
    assert "partial" not in message
    return set(message["touched"]["hosts"])


def accepted(message):
    """Raises unless the daemon takes the message, with room to spare, and has no host or dataset to replace."""
    data = canonical(message)
    assert len(data) <= limits.MESSAGE_BYTES - 8 * limits.KIB
    touched = read_message(data).touched
    if touched:
        assert all(host == MARKER or is_host(host) for host in touched.hosts)
        assert all(name == MARKER or is_dataset(name) for name in touched.datasets)
    return message
