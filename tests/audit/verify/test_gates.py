"""FORMAT to ADMISSION, one forgery at a time."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recorderd.audit import check_record, read_lines
from recorderd.audit.verify.line import Agent, LineScope, RecordLine, Tool, decode_line
from recorderd_format import limits, successions
from recorderd_format.errors import BadData
from recorderd_format.lines import signed_text
from recorderd_format.successions import RecorderIdentity
from tests.support import recorderd
from tests.support.forger import POLICY, RECORDER, Forger, key_of


def edited(forger, seq, old, new):
    assert old in forger.raws[seq]
    forger.raws[seq] = forger.raws[seq].replace(old, new, 1)
    return forger


def without(forger, seq):
    del forger.raws[seq]
    return forger


def resigned(seq, **fields):
    return Forger().work().rebuilt(lambda lines: lines[seq].update(fields))


def stripped(forger, seq, name):
    forger.raws[seq] = json.dumps({k: v for k, v in forger.line(seq).items() if k != name}).encode() + b"\n"
    return forger


NOTHING_OUTSIDE = {"tool": False, "paths": [], "hosts": []}
HIDDEN = {"touched": {"paths": ["/etc/passwd"], "hosts": []}, "outside": NOTHING_OUTSIDE}
FORGERIES = {
    "a key twice": ("FORMAT", 4, lambda: edited(Forger().work(), 4, b"{", b'{"event":"Stop",')),
    "a nested key twice": ("FORMAT", 4, lambda: edited(Forger().work(), 4, b'"tool":{', b'"tool":{"name":"Bash",')),
    "a line that is no object": ("FORMAT", 2, lambda: edited(Forger().work(), 2, b"{", b"[1]\n{")),
    "a line of another session": ("FORMAT", 5, lambda: resigned(5, session="s2")),
    "a second RecorderKey": ("FORMAT", 5, lambda: resigned(5, event="RecorderKey")),
    "no line 0": ("FORMAT", 0, lambda: without(Forger().work(), 0)),
    "a time that is none": ("FORMAT", 3, lambda: resigned(3, t="yesterday")),
    "true for 1": ("FORMAT", 1, lambda: edited(Forger().work(), 1, b'"seq":1', b'"seq":true')),
    "0 for false": ("FORMAT", 4, lambda: resigned(4, scope={"touched": {}, "outside": {**NOTHING_OUTSIDE, "tool": 0}})),
    "deep nesting": ("FORMAT", 3, lambda: resigned(3, more=json.loads("[" * 100 + "]" * 100))),
    "deeper nesting": ("FORMAT", 3, lambda: edited(Forger().work(), 3, b"{", b'{"a":' + b"[" * 99_999)),
    "an endless line": ("FORMAT", 3, lambda: edited(Forger().work(), 3, b"{", b" " * 2 * limits.LINE_BYTES + b"{")),
    "a key_id of another key": ("KEY_PIN", 0, lambda: Forger(public_key=key_of("other").public_key).work()),
    "a line under another key_id": ("KEY_PIN", 6, lambda: resigned(6, key="0" * 16)),
    "a removed line": ("CHAIN_ORDER", 6, lambda: without(Forger().work(), 6)),
    "a wrong prev": ("CHAIN_ORDER", 2, lambda: Forger().add("Stop", prev="1" * 64)),
    "an edited line": ("ENTRY_HASH", 4, lambda: edited(Forger().work(), 4, b"a.py", b"b.py")),
    "an added field": ("ENTRY_HASH", 4, lambda: edited(Forger().work(), 4, b"{", b'{"note":1,')),
    "an added null": ("ENTRY_HASH", 4, lambda: edited(Forger().work(), 4, b"{", b'{"model":null,')),
    "padding in a signature": ("SIGNATURE", 3, lambda: edited(Forger().work(), 3, b'"}\n', b'=="}\n')),
    "a stray character in a signature": ("SIGNATURE", 3, lambda: edited(Forger().work(), 3, b'"sig":"', b'"sig":"!')),
    "no signature": ("SIGNATURE", 3, lambda: stripped(Forger().work(), 3, "sig")),
    "a stripped sig_pq": ("PQ_SIGNATURE", 7, lambda: stripped(Forger(pq="pq").work(), 7, "sig_pq")),
    "a sig_pq of no key": ("PQ_SIGNATURE", 3, lambda: edited(Forger().work(), 3, b"{", b'{"sig_pq":"text",')),
    "another's sig_pq": (
        "PQ_SIGNATURE",
        0,
        lambda: Forger(pq="pq", pq_public_key=Forger(pq="other").pq_key.public_key),
    ),
    "a seal with a wrong count": ("SEAL", 2, lambda: Forger().add("Seal", count=1)),
    "a seal with a wrong head": ("SEAL", 2, lambda: Forger().add("Seal", head="1" * 64)),
    "a hidden path": ("ADMISSION", 4, lambda: resigned(4, scope=HIDDEN)),
    "a call without a scope check": ("ADMISSION", 4, lambda: resigned(4, scope=None)),
    "a second Admission": ("ADMISSION", 5, lambda: resigned(5, event="Admission")),
    "an Admission without lists": ("ADMISSION", 1, lambda: resigned(1, scope={"tools": []})),
    "a removed Admission": ("ADMISSION", 3, lambda: Forger().work().rebuilt(lambda lines: lines.pop(1))),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_forgery_fails_its_gate_at_its_line_and_no_later_gate_passes(forgery, folder, verify):
    gate, line, make = FORGERIES[forgery]
    verdict = verify(make().save(folder))
    assert (verdict["exit_code"], verdict["fails"][::2]) == (1, (gate, line))
    gates = list(verdict["gates"])
    assert {verdict["gates"][later] for later in gates[gates.index(gate) + 1 :]} == {"NONE"}
    assert verdict["first_failure"]["next"]


def test_an_honest_record_passes_and_is_summed_up(folder, verify):
    verdict = verify(Forger().work().save(folder))
    assert (verdict["exit_code"], verdict["entries"]) == (0, 13)
    assert [gate for gate, state in verdict["gates"].items() if state != "PASS"] == [
        "PQ_SIGNATURE",
        "WITNESS",
        "TIMESTAMP",
    ]
    assert (
        verdict["summary"].items()
        >= {
            "model": "a-model",
            "prompts": 1,
            "turns": 1,
            "tool_calls_asked": 3,
            "tool_calls_completed": 1,
            "tool_calls_failed": 1,
            "asked_without_outcome": [{"seq": 8, "tool": "Bash"}],
            "tools_completed": {"Read": 1},
        }.items()
    )
    said = " ".join(verdict["not_checked"])
    assert "no key was pinned" in said and "shell calls" in said


def test_a_call_outside_is_exit_3_and_is_named(folder, cli):
    done = cli("verify", Forger().call("Read", paths=["/etc/passwd"]).ask("Curl", hosts=["evil.test"]).save(folder))
    assert done.exit_code == 3
    assert "line 2  Read (completed): path /etc/passwd" in done.output
    assert "line 4  Curl (no outcome): tool not admitted, host evil.test" in done.output


@pytest.mark.parametrize("data", [b"", b"\n\r\n", b'{"v":"hive.agent'])
def test_a_file_without_a_whole_line_fails(data, folder, verify):
    (folder / "s.jsonl").write_bytes(data)
    assert verify(folder / "s.jsonl")["fails"] == ("FORMAT", "unreadable", None)


@pytest.mark.parametrize("fields", [{"form": "split"}, {"v": "hive.agent-action/2"}])
def test_a_later_form_is_unsupported_and_not_tampered(fields, folder, verify):
    assert verify(resigned(2, **fields).save(folder))["fails"] == ("FORMAT", "unsupported", 2)


def test_the_earliest_gate_wins_over_the_earliest_line_on_any_number_of_cores(folder):
    forger = Forger()
    for number in range(1500):
        forger.call(paths=[f"/{number}" if number % 100 == 0 else "a.py"])
    honest = forger.close().save(folder, "honest")
    assert check_record(honest).as_json() == check_record(honest, parallel=False).as_json()
    assert check_record(honest).summary.outside.count == 15
    record = without(edited(forger, 4, b"a.py", b"b.py"), 2900).save(folder)
    for parallel in (True, False):
        assert check_record(record, parallel=parallel).first_failure.rank() == (2, 2900)


def test_without_parallel_nothing_forks(folder, monkeypatch):
    forger = Forger()
    for _ in range(1500):
        forger.call()
    monkeypatch.delattr(os, "fork")
    assert check_record(forger.save(folder), parallel=False).entries == 3002


SAVED = {
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "a BOM": lambda data: b"\xef\xbb\xbf" + data,
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n") + b"\n\t",
    "no last line feed": lambda data: data[:-1],
    "another spelling": lambda data: b"".join(
        json.dumps(json.loads(raw, parse_int=float), sort_keys=True).encode() + b"\n" for raw in data.split(b"\n")[:-1]
    ),
}


@pytest.mark.parametrize("saved", SAVED)
def test_what_an_editor_does_changes_nothing(saved, folder, verify):
    record = Forger().call(paths=["caf\u00e9\u2028\U0001f600\ud800"]).work().save(folder)
    before = verify(record)
    record.write_bytes(SAVED[saved](record.read_bytes()))
    assert before["ok"] and verify(record) == before


def test_a_record_cut_inside_a_line_checks_up_to_the_last_whole_one(folder):
    forger = Forger().ask(paths=["caf\u00e9"])
    record = forger.save(folder)
    for size in range(1, len(forger.raws[2]) - 1):
        record.write_bytes(b"".join(forger.raws[:2]) + forger.raws[2][:size])
        verdict = check_record(record)
        assert (verdict.exit_code, verdict.entries, verdict.unfinished_bytes) == (0, 2, size)
    assert "still being written" in verdict.notes[0]
    assert [line["seq"] for line in read_lines(record)] == [0, 1]


def test_a_forged_last_line_cannot_pass_as_unfinished(folder, verify):
    forger = edited(edited(Forger().work(), 12, b"{", b'{"event":"Stop",'), 12, b"\n", b"")
    assert verify(forger.save(folder))["fails"] == ("FORMAT", "unreadable", 12)


def test_no_changed_byte_goes_unseen(folder):
    data = Forger().ask(paths=["a.py"]).save(folder).read_bytes()
    for place in range(len(data) - 1):
        (folder / "s1.jsonl").write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
        assert not check_record(folder / "s1.jsonl").ok, place


TEXT = st.text(st.characters() | st.sampled_from('"\\\n\x7f\u2028\uffff\U00010000'), max_size=4)
VALUE = (
    TEXT | st.booleans() | st.none() | st.integers(-(2**54), 2**54) | st.floats(allow_nan=False, allow_infinity=False)
)


@given(
    st.dictionaries(st.sampled_from(["model", "duration_ms", "reason", "source", "interrupted", "other"]), VALUE),
    st.dictionaries(TEXT, VALUE, max_size=3),
    st.booleans(),
)
@settings(max_examples=300)
def test_the_signed_text_is_the_canonical_form_however_the_line_is_read(fields, labels, escaped):
    line = {**Forger().ask().line(2), **fields, "labels": labels}
    raw = json.dumps(line, ensure_ascii=escaped, separators=(",", ":")).encode(errors="backslashreplace")
    assert decode_line(raw)[1] == signed_text(json.loads(raw))


@pytest.mark.parametrize("fields", [RecordLine, Tool, Agent, LineScope])
def test_fields_stand_in_canonical_order(fields):
    assert list(fields.__struct_fields__) == sorted(fields.__struct_fields__)


def test_a_given_policy_must_be_the_admitted_one(folder, verify):
    policy = folder / "policy.json"
    policy.write_text(json.dumps(POLICY))
    assert verify(Forger().work().save(folder), "--admission", policy)["ok"]
    assert verify(Forger(policy=None).work().save(folder), "--admission", policy)["fails"][0] == "ADMISSION"
    wider = Forger(policy={**POLICY, "paths": ["**", "/**"]}).work()
    assert verify(wider.save(folder), "--admission", policy)["fails"][0] == "ADMISSION"
    disguised = wider.rebuilt(lambda lines: lines[1].update(policy_sha256=Forger().line(1)["policy_sha256"]))
    assert verify(disguised.save(folder), "--admission", policy)["fails"][0] == "ADMISSION"


def test_any_of_several_pinned_keys_will_do_even_one_that_starts_with_a_dash(folder, verify):
    dashed = next(key for n in range(999) if (key := key_of(str(n))).public_key.startswith("-"))
    record = Forger(key=dashed).work().save(folder)
    assert verify(record, "--key", RECORDER.public_key, "--key", dashed.public_key)["ok"]
    assert verify(record, "--key", RECORDER.public_key)["fails"] == ("KEY_PIN", "contradiction", 0)


def test_a_file_named_like_the_pinned_key_does_not_replace_it(folder, verify, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / RECORDER.public_key).write_text(key_of("forger").public_key)
    assert verify(Forger(key=key_of("forger")).save(folder), "--key", RECORDER.public_key)["fails"][0] == "KEY_PIN"


@pytest.mark.parametrize(("pq", "passes"), [("pq", True), ("other", False), (None, False)])
def test_a_pinned_ml_dsa_key_must_be_the_records(pq, passes, folder, verify):
    key = folder / "key.json"
    key.write_text(json.dumps({"public_key": RECORDER.public_key, "pq_public_key": Forger(pq="pq").pq_key.public_key}))
    record = Forger(pq=pq).work().save(folder)
    assert verify(record, "--key", key)["gates"]["PQ_SIGNATURE"] == ("PASS" if passes else "FAIL")
    assert verify(record, "--require-pq")["ok"] == bool(pq)


def test_successions_are_followed_from_a_pinned_key_only_when_asked(folder, verify, cli):
    second, third, forged = key_of("second"), key_of("third"), key_of("forged")
    chain = [(RECORDER, second), (second, third), (forged, forged)]
    listed = [successions.sign(old, None, RecorderIdentity(new.public_key), 0) for old, new in chain]
    key_json = folder / "key.json"
    key_json.write_text(json.dumps({"public_key": forged.public_key, "successions": listed}))
    flags = "--key", RECORDER.public_key, "--follow-successions", key_json
    assert verify(Forger(key=third).save(folder), *flags)["ok"]
    assert not verify(Forger(key=third).save(folder), *flags[:2])["ok"]
    assert not verify(Forger(key=forged).save(folder), *flags)["ok"]
    key_json.write_text(json.dumps({"successions": [{**listed[0], "to": forged.public_key}]}))
    assert cli("verify", folder / "s1.jsonl", *flags).exit_code == 2


def test_a_key_beside_the_record_is_no_pin_and_only_brings_a_warning(folder, verify):
    record = Forger().work().save(folder)
    (folder / "key.json").write_text(json.dumps({"public_key": key_of("other").public_key}))
    assert (verdict := verify(record))["ok"] and "is no pin" in verdict["warnings"][0]
    (folder / "key.json").write_text(json.dumps({"public_key": RECORDER.public_key}))
    assert (verdict := verify(record, "--key", folder / "key.json"))["ok"] and "beside" in verdict["warnings"][0]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--strikt"], "No such option"),
        (["--key", "nonsense"], "no file, and no key"),
        (["--key", ""], "no file, and no key"),
        (["--max-lag", "nan"], "number of seconds"),
        (["--since", "2027-01-01"], "--ask-witness"),
        (["absent.jsonl"], "no file"),
        (["--ask-witness", "witness"], "not a witness's URL"),
    ],
)
def test_a_wrong_call_is_exit_2_with_its_cause(flags, cause, folder, cli):
    done = cli("verify", Forger().save(folder), *flags)
    assert done.exit_code == 2 and cause in done.stderr


def test_of_several_records_the_worst_gives_the_exit_code(folder):
    good, outside = Forger("good").save(folder), Forger("outside").ask("Curl").save(folder)
    bad = without(Forger("bad").work(), 3).save(folder)
    assert recorderd("verify", good, outside).returncode == 3
    done = recorderd("verify", bad, outside, good, "--json")
    assert (done.returncode, [json.loads(line)["ok"] for line in done.stdout.splitlines()]) == (1, [False, True, True])


def test_a_record_can_come_through_a_pipe():
    done = recorderd("verify", "/dev/stdin", "--json", input=b"".join(Forger().work().raws).decode())
    assert (done.returncode, json.loads(done.stdout)["entries"]) == (0, 13)


def test_reading_lines_names_the_one_that_is_no_json(folder):
    with pytest.raises(BadData, match="line 2"):
        list(read_lines(edited(Forger().work(), 2, b"{", b"").save(folder)))
