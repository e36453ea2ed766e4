"""A journal that has only model calls gives the values that hooks fingerprint. The forms are the real runtimes'."""

import pytest

from recorderd import Journal
from recorderd.audit.disclosure.journal_binding import JournalValues, fingerprints_of

KEY = bytes(32)
CODEX = [
    {"type": "function_call", "name": "exec_command", "arguments": '{"cmd": "echo hi"}', "call_id": "c1"},
    {"type": "function_call_output", "call_id": "c1", "output": "Process exited with code 0\nOutput:\nhi\n"},
]
OUTPUT = "<untrusted_context>\nOutput: hi\nProcess Group PGID: 222\n</untrusted_context>"
GEMINI = [
    {"role": "model", "parts": [{"functionCall": {"id": "g1", "name": "sh", "args": {"command": "echo hi"}}}]},
    {"role": "user", "parts": [{"functionResponse": {"id": "g1", "name": "sh", "response": {"output": OUTPUT}}}]},
]


@pytest.mark.parametrize(
    ("messages", "use_id", "response"),
    [(CODEX, "c1", "hi\n"), (GEMINI, None, {"llmContent": OUTPUT, "returnDisplay": "hi"})],
    ids=["codex", "gemini"],
)
def test_a_command_and_its_output_are_found_as_a_hook_was_given_them(tmp_path, messages, use_id, response):
    with Journal("job", input="", trace_dir=tmp_path) as journal:
        journal.model_call(messages=messages)
    values = JournalValues(journal.path)

    def find(field, value):
        line = {"event": "PostToolUse", "tool": {"use_id": use_id}, "fp": {field: fingerprints_of(KEY, value)[0]}}
        return values.find(line, field, KEY)

    assert find("input", {"command": "echo hi"}) == ("checked", {"command": "echo hi"})
    assert find("response", response) == ("checked", response)
    assert find("response", "another") == ("missing", None)
