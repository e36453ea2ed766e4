"""Calls that overlap, asides and subagents."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import recorderd
from recorderd import Journal, materialize
from recorderd_format import limits
from recorderd_journal.providers.anthropic_messages import AnthropicMessages
from recorderd_journal.providers.apis import read_request
from tests.journal.support import calls, payloads, types, user


def answers(journal):
    return [(answer["text"], answer["turn"], answer["phase"]) for answer in payloads(journal.path, "model_response")]


def test_answers_pair_with_their_handles_in_any_order(folder):
    with Journal("h", trace_dir=folder) as journal:
        handles = {name: journal.model_call(messages=[user(name)], model=name) for name in "abc"}
        aside = journal.model_call(messages=[user("sum up")], aside=True)
        for name in "cab":
            journal.model_response(name, call=handles[name])
        journal.model_response("summary", call=aside)
    assert answers(journal) == [("c", 3, "act"), ("a", 1, "act"), ("b", 2, "act"), ("summary", 4, "compaction")]
    assert not {"context_compaction", "model_swap"} & set(types(journal.path))
    assert [point.turn for point in recorderd.fork_points(journal.path)] == [0, 1, 2]


def test_without_a_handle_an_answer_is_for_its_own_thread_s_call(folder):
    together = threading.Barrier(3)

    def ask(name):
        journal.model_call(messages=[user(name)], model=name, aside=name == "aside")
        together.wait(60)
        journal.model_response(name)

    with Journal("h", trace_dir=folder) as journal, ThreadPoolExecutor(3) as pool:
        list(pool.map(ask, ["a", "b", "aside"]))
    asked = {(call["model"], call["turn"] + 1, call["phase"]) for call in payloads(journal.path, "model_call")}
    assert set(answers(journal)) == asked
    assert not {"context_compaction", "model_swap"} & set(types(journal.path))


def test_an_aside_within_a_call_does_not_relabel_its_answer(folder):
    with Journal("h", trace_dir=folder) as journal:
        journal.model_call(messages=[user("a")])
        journal.model_call(messages=[user("sum up")], aside=True)
        journal.model_response("summary")
        journal.model_response("main")
    assert answers(journal) == [("summary", 2, "compaction"), ("main", 1, "act")]


def test_a_call_that_failed_is_not_in_flight_so_a_real_compaction_and_swap_still_show(folder):
    with Journal("h", trace_dir=folder) as journal:
        journal.model_call(messages=[user("a"), user("b")], model="small")
        call = journal.model_call(messages=[user("summary")], model="large")
        journal.model_error(TimeoutError("quotes a key"), call=call)
        journal.model_call(messages=[user("shorter")], model="large")
    assert [types(journal.path).count(kind) for kind in ("context_compaction", "model_swap")] == [2, 1]
    assert [error["error"] for error in payloads(journal.path, "model_error")] == ["TimeoutError"]


@pytest.mark.parametrize("shape", ["side by side", "subagent", "aside"])
def test_the_file_grows_linearly_with_several_conversations(folder, shape):
    def size(turns):
        talks = {"lead": [], "helper": []}
        with Journal("h", trace_dir=folder) as journal:
            for turn in range(turns):
                exchanges = []
                for name, talk in talks.items():
                    talk.append(user(f"{name} {turn} " * 100))
                    aside = shape == "aside" and name == "helper"
                    sent = [*talks["lead"], user("Judge it")] if aside else talk
                    body = {"model": "m", "system": name, "messages": sent, "metadata": {"long": "x" * 500}}
                    exchanges.append(journal.exchange(read_request(AnthropicMessages, body), aside=aside))
                    if shape != "side by side":
                        exchanges.pop().fail(TimeoutError())
                for exchange in exchanges:
                    exchange.fail(TimeoutError())
        assert materialize(journal.path, calls(journal.path)[-1]).state.body() == body
        assert not {"context_compaction", "context_rewound"} & set(types(journal.path))
        return journal.path.stat().st_size

    assert size(100) < 10.5 * size(10)


@pytest.mark.parametrize("seed", range(12))
def test_any_interleaving_of_calls_folds_back_to_each_request(harness, seed, monkeypatch):
    monkeypatch.setattr(limits, "JOURNAL_SIDE_CONVERSATIONS", 3)
    chance, sent, waiting, talks = random.Random(seed), [], [], [[]]
    thinking = {"role": "assistant", "content": [{"type": "thinking", "signature": "s"}, {"type": "text", "text": "t"}]}
    with Journal("h") as journal:
        for step in range(40):
            earlier = chance.choice(talks[-4:])
            kept = chance.choice([len(earlier), len(earlier), chance.randint(0, len(earlier))])
            talks.append([*earlier[:kept], *chance.sample([user(str(step)), thinking], chance.randint(0, 2))])
            request = {
                "system": chance.choice(["", "s", [{"type": "text", "text": "s"}]]),
                "messages": talks[-1],
                "tools": chance.choice([[], [{"name": "t"}]]),
            }
            parameters, aside = chance.choice([None, {}, {"top_p": 1}, {"top_p": 1.0}]), chance.random() < 0.2
            waiting.append(
                journal.model_call(**request, parameters=parameters, model=chance.choice("aab"), aside=aside)
            )
            sent.append(({**(parameters or {}), **request}, parameters is not None))
            while waiting and chance.random() < 0.6:
                journal.model_response(call=waiting.pop(chance.randrange(len(waiting))))
            if chance.random() < 0.05:
                journal.event("context_append", {"message": user("by hand")})
    found = {seq: materialize(journal.path, seq) for seq in calls(journal.path)}
    assert json.dumps([(call.state.body(), call.faithful) for call in found.values()]) == json.dumps(sent)
    assert all(call.context_faithful for call in found.values())
    for point in chance.sample(recorderd.fork_points(journal.path), 2):
        fork = recorderd.resume(recorderd.fork(journal.path, at=point.seq).directory)
        assert fork.sent.as_context() == found[point.seq].state.as_context()


def test_a_redacted_parameter_is_not_faithful(folder):
    with Journal("h", trace_dir=folder, redact=recorderd.Redaction(keys=["user_id"])) as journal:
        journal.model_call(messages=[user("a")], parameters={"metadata": {"user_id": "zoe"}})
    found = materialize(journal.path, calls(journal.path)[0])
    assert (found.faithful, found.context_faithful, "redacted" in found.reason) == (False, True, True)
