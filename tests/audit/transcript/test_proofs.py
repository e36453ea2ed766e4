"""What a transcript marks as proven, whatever was done to its journal or record."""

import hashlib
import json

import pytest

from tests.audit.transcript.support import bash, call, event, prompt, said, stop

TURN = (
    prompt("Run it."),
    *bash("make", "built"),
    *call("Bash", {"command": "make test"}, "2 fail", failed=True),
    stop("No."),
)
TEXTS = ["Run it.", "make", "built", "make test", "2 fail", "No."]


def chain_again(journal, edit):
    lines, head = [], ""
    for line in edit(journal.read_text()).splitlines():
        lines.append(json.dumps(json.loads(line) | {"prev": head}, separators=(",", ":")))
        head = hashlib.sha256(lines[-1].encode()).hexdigest()
    journal.write_text("\n".join(lines) + "\n")


def invented(text):
    """With an answer before the last line that the model never gave."""
    *lines, last = text.splitlines()
    answer = json.loads(last) | {"type": "model_response", "payload": {"text": "I asked first."}}
    return "\n".join([*lines, json.dumps(answer), last])


def test_each_edit_of_a_value_shows_as_a_mismatch_and_hides_it(hooked):
    hooked.send(*TURN)
    assert [(text, proof) for _, text, proof in said(hooked.transcript())] == [(text, "proven") for text in TEXTS]
    assert not hooked.transcript().faults
    original = hooked.journal.read_text()

    for place, text in enumerate(TEXTS):
        hooked.journal.write_text(original)
        chain_again(hooked.journal, lambda whole, text=text: whole.replace(f'"{text}"', '"forged"'))
        found = said(transcript := hooked.transcript())
        assert found[place][1:] == ("", "mismatch"), text
        assert "forged" not in str(found) and len(transcript.faults) == 2


@pytest.mark.parametrize(
    ("edit", "forged"),
    [(invented, "I asked first."), (lambda text: text.replace('"built"', '"forged [REDACTED]"'), "forged [REDACTED]")],
)
def test_what_was_put_into_a_journal_is_not_vouched_for_and_fails_the_report(hooked, cli, folder, edit, forged):
    hooked.send(*TURN)
    chain_again(hooked.journal, edit)

    assert {text: proof for _, text, proof in said(hooked.transcript())}[forged] == "not vouched for"
    for command in (["show"], ["report", "-o", folder / "page.html"]):
        done = cli(*command, hooked.record, *hooked.flags)
        assert done.exit_code == 1 and "FAILED: The journal does not match the record" in done.stdout
    assert "FAILED: content does not match the record" in (folder / "page.html").read_text()


def test_a_line_that_is_edited_after_the_journal_was_read_is_a_mismatch(hooked):
    hooked.send(*TURN)
    transcript = hooked.transcript()
    hooked.journal.write_text(hooked.journal.read_text().replace("Run it.", "Run ix."))
    assert said(transcript)[0] == ("Prompt", "", "mismatch")
    hooked.journal.unlink()
    assert {proof for *_, proof in said(transcript)} == {"mismatch"}


def test_a_record_that_fails_proves_nothing(hooked, cli):
    hooked.send(*TURN, event("SessionEnd"))
    hooked.record.write_bytes(hooked.record.read_bytes().replace(b'"SessionEnd"', b'"SessionEnx"'))
    assert {proof for *_, proof in said(hooked.transcript())} == {"record fails"}
    assert "proven" not in cli("show", hooked.record, *hooked.flags, "--all").stdout


def test_a_redacted_value_says_so_once_a_head_covers_it(hooked):
    hooked.send(prompt("Go."), *bash("env", "GITHUB_TOKEN=ghp_" + "a1B2" * 9))
    assert said(live := hooked.transcript())[-1] == ("Bash", "GITHUB_TOKEN=[REDACTED]", "not vouched for")
    assert (live.unvouched_lines, live.faults) == (4, [])
    hooked.send(stop(""))
    assert said(hooked.transcript())[2] == ("Bash", "GITHUB_TOKEN=[REDACTED]", "redacted")


def test_each_record_of_a_session_has_its_own_part_of_the_journal(hooked):
    hooked.send(event("SessionStart"), prompt("Go on."), *bash("one", "1"), stop("First."), event("SessionEnd"))
    hooked.daemon.stop()
    hooked.daemon.admit({"tools": ["*"], "paths": ["**"], "hosts": []})
    hooked.daemon.start()
    hooked.send(event("SessionStart"), prompt("Go on."), *bash("two", "2"), stop("Second."), event("SessionEnd"))

    both = [hooked.transcript(hooked.daemon.record(name)) for name in ("s", "s~2")]
    assert [[text for _, text, _ in said(one)] for one in both] == [
        ["Go on.", "one", "1", "First."],
        ["Go on.", "two", "2", "Second."],
    ]
    assert [(one.faults, one.unvouched_lines) for one in both] == [([], 0)] * 2
