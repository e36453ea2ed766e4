"""The differences between two requests."""

import re

from recorderd_journal.differences import differences
from recorderd_journal.fold import ContextState


def request(*messages, system="Be brief.\nBe kind.", tools=(), **parameters):
    messages = [{"role": "user", "content": one} if isinstance(one, str | list) else one for one in messages]
    return ContextState(system, messages, list(tools), parameters)


def said(old, new, *normalize):
    return [difference.summary() for difference in differences(old, new, *normalize)]


def test_what_the_model_does_not_see_is_no_difference():
    marked = {"role": "user", "id": "b", "content": [{"type": "text", "text": "Hi", "cache_control": {"type": "x"}}]}
    assert said(request("Hi", metadata={"user_id": "a"}), request(marked, metadata={"user_id": "b"})) == []


def test_each_difference_is_named_with_its_place():
    old = request("Hi", tools=[{"name": "Read"}, {"name": "Bash"}], model="small")
    blocks = [{"type": "text", "text": text} for text in ("Hi", "Go on.")]
    answer = {"role": "assistant", "content": "Yes"}
    assert said(old, request(blocks, answer, system="Be brief.\nBe rude.", tools=[{"name": "Bash"}], model="big")) == [
        'system prompt: "Be kind." became "Be rude."',
        'tool Read: removed {"name": "Read"}',
        'message 1 (user): added "Go on."',
        'message 2 (assistant): added "Yes"',
        'model: "small" became "big"',
    ]


def test_a_redacted_value_stands_for_any_and_hides_no_other_change():
    assert said(request("key=[REDACTED] here\nend"), request("key=abc here\nend")) == []
    assert said(request("key=[REDACTED] here\nend"), request("key=abc here\nEND")) == [
        'message 1 (user): "end" became "END"'
    ]


def test_both_sides_are_normalized_and_a_long_line_is_shown_where_it_differs():
    old, new = request("on 2020-01-01 " + "x" * 900 + "a"), request("on 2031-12-12 " + "x" * 900 + "b")
    (found,) = differences(old, new, lambda text: re.sub(r"\d+-\d+-\d+", "DATE", text))
    assert (found.old, found.new) == ("…" + "x" * 60 + "a", "…" + "x" * 60 + "b")
