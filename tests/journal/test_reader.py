import json

import pytest

from recorderd import BadData, Journal, materialize, read_events, verify_chain
from tests.journal.support import answer, calls, chained, command, user
from tests.support import recorderd


@pytest.fixture
def path(folder):
    with Journal("h", trace_dir=folder / "traces", run_id="r") as journal:
        journal.model_call(system="old", messages=[user("a")])
        journal.model_call(system="old", messages=[user("a"), user("b\x1b[2J\x9b")])
    return journal.path


def lines_of(path):
    return path.read_bytes().splitlines(keepends=True)


@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
        lambda data: data.rstrip(),
    ],
)
def test_a_journal_reads_the_same_after_an_editor_saved_it(path, save):
    before = read_events(path)
    path.write_bytes(save(path.read_bytes()))
    assert verify_chain(path).summary() == "intact: 7 events, chain unbroken"
    assert read_events(path) == before


@pytest.mark.parametrize(
    ("damage", "at", "reason"),
    [
        (lambda lines: [], 0, "no whole event"),
        (lambda lines: [lines[0][:50]], 0, "no whole event"),
        (lambda lines: lines[1:], 0, "expected prev <genesis>"),
        (lambda lines: [lines[0], lines[2], lines[1]], 1, "expected prev"),
        (lambda lines: [lines[0], lines[1].replace(b'"a"', b'"z"'), *lines[2:]], 2, "expected prev"),
        (lambda lines: [lines[0], lines[1].replace(b'"a"', b'"\xff"'), *lines[2:]], 1, "unparseable"),
        (lambda lines: [lines[0].replace(b"\n", b" \n"), *lines[1:]], 1, "spaces were added"),
        (lambda lines: [lines[0].replace(b'"prev":"",', b""), *lines[1:]], 1, "only some"),
        (lambda lines: [*lines, b'{"seq":7}\n'], 7, "only some"),
        (lambda lines: [*lines[:3], b"[]\n", *lines[3:]], 3, "not an object"),
        (lambda lines: [*lines[:3], b'{"payload":' + b"[" * 100_000 + b"\n"], 3, "unparseable"),
    ],
)
def test_damage_is_called_broken_with_its_place_and_cause(path, damage, at, reason):
    path.write_bytes(b"".join(damage(lines_of(path))))
    status, said = answer("trace", path, "--verify")
    assert (status, said["ok"], said["broken_at"]) == (4, False, at)
    assert reason in said["reason"]


def test_events_without_prev_are_unchained_and_not_intact(path):
    events = [{name: value for name, value in event.items() if name != "prev"} for event in read_events(path)]
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    done = command("trace", path, "--verify")
    assert (done.exit_code, done.stdout) == (0, "unchained: 7 events, none with `prev`\n")


def test_a_torn_last_line_is_reported_and_the_rest_is_read(path):
    path.write_bytes(path.read_bytes()[:-20])
    done = command("trace", path)
    assert (done.exit_code, "torn last line" in done.stderr, "incomplete" in done.stdout) == (0, True, True)
    assert materialize(path, calls(path)[-1]).context_faithful


def test_a_changed_system_prompt_is_unfaithful_even_when_chained_again(path):
    events = read_events(path)
    events[2]["payload"]["system"] = "new"
    path.write_bytes(chained(events))
    assert answer("trace", path, "--materialize", 3)[1]["context_faithful"] is False


@pytest.mark.parametrize("flags", [(), ("--json",), ("-m", 5), ("-m", 5, "--json")])
def test_content_cannot_steer_the_terminal(path, flags):
    shown = command("trace", path, *flags).stdout
    assert "[2J" in shown
    assert shown.replace("\n", "").isprintable()


def test_bad_input_exits_3_with_the_cause(path):
    assert answer("trace", path, "-m", 99) == (3, {"ok": False, "error": f"{path} has no event with seq 99"})
    assert command("trace", path, "--nonsense").exit_code == 3
    done = recorderd("journal", "trace", "nowhere", "--dir", path.parent)
    assert (done.returncode, "no run in" in done.stderr) == (3, True)
    path.write_bytes(path.read_text().encode("utf-16"))
    with pytest.raises(BadData, match="UTF-16"):
        verify_chain(path)


def test_a_run_is_found_in_the_current_folder_its_forks_and_the_data_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    places = {"a": None, "b": ".hiveloom/forks/x/.hiveloom/traces", "c": "state/recorderd/journal"}
    for run_id, trace_dir in places.items():
        Journal("h", run_id=run_id, trace_dir=trace_dir).finish()
    assert [answer("trace", run_id, "--verify")[1]["run_id"] for run_id in places] == list(places)
