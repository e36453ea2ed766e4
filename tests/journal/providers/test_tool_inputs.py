from recorderd_journal.providers.results import tool_inputs


def test_tool_calls_inputs_are_found_in_the_messages_of_each_api():
    messages = [
        {"role": "assistant", "content": [{"type": "text"}, {"type": "tool_use", "id": "a", "input": {"n": 1}}]},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "b", "function": {"arguments": '{"n": 2}'}}]},
        {"type": "function_call", "call_id": "c", "arguments": '{"n": 3}'},
        {"type": "function_call", "call_id": "cut", "arguments": '{"n'},
        {"type": "custom_tool_call", "call_id": "d", "input": "a patch"},
        {"role": "model", "parts": [{"functionCall": {"name": "ls", "args": {"n": 5}}}]},
        {"role": "user", "content": "text"},
    ]
    found = [("a", {"n": 1}), ("b", {"n": 2}), ("c", {"n": 3}), ("d", "a patch"), ("", {"n": 5})]
    assert list(tool_inputs(messages)) == found
