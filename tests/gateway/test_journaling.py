"""The gateway's sink, beside hooks that write the same journal."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from recorderd import Journal, RunIndex, materialize, read_events, verify_chain
from recorderd_gateway.journaling import JournalSink, SharedJournalSink
from recorderd_gateway.sinks import Call, Origin
from recorderd_hook.journaling import journal_event
from recorderd_hook.settings import HookSettings
from recorderd_journal.providers.anthropic_messages import AnthropicMessages
from recorderd_journal.providers.apis import read_request
from recorderd_journal.providers.calls import Answer
from tests.support.home import cli  # noqa: F401

MODEL = "claude-sonnet-4-5"
USAGE = {"input_tokens": 1000, "output_tokens": 100, "cache_read_tokens": 0, "cache_write_tokens": 0}
COST = 0.0045  # at $3 and $15 a million
SECRET = "Xk29fLq0Zp7vB4nT"


def said(text, role="user"):
    return {"role": role, "content": text}


def ask(sink, messages, kind="main", agent="", session="s", model=MODEL):
    body = {"model": model, "system": "Be brief.", "tools": [{"name": "Read"}], "messages": messages}
    call = Call(1, "anthropic", read_request(AnthropicMessages, body), b"", Origin(session, agent, kind), 0)
    sink.begin(call)
    sink.end(call, Answer("Yes", [], "end_turn", USAGE, model, True, None))
    return body


def hook(folder, prompt):
    event = {"session_id": "s", "hook_event_name": "UserPromptSubmit", "prompt": prompt}
    journal_event(event, {}, HookSettings(journal=str(folder), socket="none"), None, alarm=False)


def of_type(folder, kind):
    return [event for event in read_events(folder / "s.jsonl") if event["type"] == kind]


def rebuilt(folder):
    return [materialize(folder / "s.jsonl", call["seq"]) for call in of_type(folder, "model_call")]


def dressed(texts, chance):
    """Each as a string, a block or a marked block, by chance."""
    forms = ({}, {"cache_control": {"type": "ephemeral", "ttl": "1h"}})
    return [
        said(chance.choice([text, *([{"type": "text", "text": text, **form}] for form in forms)])) for text in texts
    ]


@pytest.mark.parametrize("seed", range(3))
def test_every_request_comes_back_exactly_through_moving_marks_side_calls_and_new_gateways(folder, seed):
    chance, sink, sent = random.Random(seed), JournalSink(folder), []
    histories = {"": ["task"], "a": ["task a"], "b": ["task b"]}
    for step in range(60):
        if chance.random() < 0.15:
            sink = JournalSink(folder)
        histories[agent := chance.choice(["", "", "a", "b"])].append(f"step {step}")
        kind = chance.choice(["subagent" if agent else "main"] * 4 + ["auxiliary", "compaction"])
        sent.append(ask(sink, dressed(histories[agent], chance), kind, agent))
    assert [(each.state.body(), each.reason) for each in rebuilt(folder)] == [(body, "") for body in sent]
    assert not of_type(folder, "context_compaction") + of_type(folder, "context_rewound")
    assert [call["payload"]["turn"] for call in of_type(folder, "model_call")] == list(range(60))


def test_the_journal_grows_linearly_even_when_each_call_has_a_new_gateway_and_an_early_secret(folder):
    messages, sizes = [said(f"DB_PASSWORD={SECRET}")], []
    for step in range(41):
        messages += [said([{"type": "text", "text": f"{step:02} " + "word " * 50}], "assistant"), said("Go on")]
        ask(JournalSink(folder), messages)
        sizes.append((folder / "s.jsonl").stat().st_size)
    assert sizes[40] - sizes[30] < 1.15 * (sizes[10] - sizes[0])
    assert SECRET not in (folder / "s.jsonl").read_text()


def test_a_secret_that_either_side_has_met_is_removed_by_the_other(folder):
    sink, other = JournalSink(folder), SECRET[::-1]
    ask(sink, [said(f"DB_PASSWORD={other}")])
    hook(folder, f"DB_PASSWORD={SECRET}, and then {other}")
    ask(sink, [said(f"DB_PASSWORD={other}"), said(f"so it is {SECRET}")])
    text = (folder / "s.jsonl").read_text()
    assert "so it is [REDACTED]" in text
    assert "and then [REDACTED]" in text
    assert not rebuilt(folder)[-1].faithful


def test_hooks_and_the_gateway_write_one_chain_at_once(folder):
    sink = JournalSink(folder)
    with ThreadPoolExecutor(1) as pool:
        hooks = pool.map(lambda step: hook(folder, f"prompt {step}"), range(30))
        sent = [ask(sink, [said(f"step {n}") for n in range(step + 1)]) for step in range(30)]
        list(hooks)
    events = read_events(folder / "s.jsonl")
    assert verify_chain(folder / "s.jsonl").ok
    assert [event["seq"] for event in events] == list(range(len(events)))
    assert len(of_type(folder, "run_started")) == 1
    assert [each.state.body() for each in rebuilt(folder)] == sent
    assert {events[call["payload"]["context_head"]]["type"][:8] for call in of_type(folder, "model_call")} == {
        "context_"
    }


def test_two_gateways_in_turn_a_torn_line_and_a_pruned_journal_each_leave_requests_whole(folder):
    one, other = JournalSink(folder), JournalSink(folder)
    sent = [ask(one, [said("a")]), ask(other, [said("b")]), ask(one, [said("a"), said("c")])]
    with open(folder / "s.jsonl", "a") as file:
        file.write('{"run_id":')
    sent.append(ask(one, [said("a"), said("c"), said("d")], model="claude-haiku-4-5"))
    assert [(each.state.body(), each.reason) for each in rebuilt(folder)] == [(body, "") for body in sent]
    assert len(of_type(folder, "journal_gap")) == len(of_type(folder, "model_swap")) == 1
    (folder / "s.jsonl").unlink()
    last = ask(one, [said("a"), said("c"), said("d"), said("e")])
    assert [each.state.body() for each in rebuilt(folder)] == [last]


def test_costs_are_shown_for_each_call_run_and_project(folder, cli):  # noqa: F811
    shop = JournalSink(folder, project="/srv/shop")
    ask(shop, [said("a")])
    ask(shop, [said("b")], "subagent", "helper")
    ask(shop, [said("c")], session="t")
    ask(shop, [said("d")], session="u", model="unlisted")
    ask(JournalSink(folder, project="/srv/blog"), [said("e")], session="v")

    def costs(kind, *words):
        return json.loads(cli("journal", "costs", "-d", folder, "--json", *words))[kind]

    calls = [(row["request_class"], row["agent_id"], row["cost_usd"]) for row in costs("calls", "s")]
    assert calls == [("main", None, pytest.approx(COST)), ("subagent", "helper", pytest.approx(COST))]
    runs = {row["run_id"]: row["cost_usd"] for row in costs("runs", "--runs", "--project", "/srv/shop")}
    assert runs == {"s": pytest.approx(2 * COST), "t": pytest.approx(COST), "u": None}
    assert [(row["project"], row["input_tokens"]) for row in costs("projects")] == [
        ("/srv/shop", 4000),
        ("/srv/blog", 1000),
    ]
    assert "~$0.0135 (1 unknown)" in cli("journal", "costs", "-d", folder)
    assert not costs("projects", "--until", "2001-01-01")


@pytest.mark.parametrize("given", [{"usage": USAGE}, {"cost_usd": COST}])
@pytest.mark.parametrize("seed", range(3))
def test_an_answer_is_priced_once_whether_the_program_or_the_gateway_journals_it_first(
    folder, monkeypatch, seed, given
):
    monkeypatch.setenv("HIVE_ENCLOSING_GATEWAY", '{"token": "t"}')
    monkeypatch.setenv("HIVE_JOURNAL", str(folder))
    sink, steps = SharedJournalSink(folder, "t"), random.Random(seed).sample(["relayed", "reported"] * 4, 8)
    with Journal("program", model=MODEL, provider="anthropic") as journal:
        for step in steps:
            if step == "relayed":
                ask(sink, [said("Hi")], session="")
            else:
                journal.model_response("Yes", **given)
        journal.model_response("From a model that no gateway relays", cost_usd=1)
    ask(sink, [said("Of the runtime")])
    sink.close()
    with RunIndex(folder) as index:
        assert sorted(run["cost_usd"] for run in index.run_costs()) == pytest.approx([0, COST, 1 + 4 * COST])
