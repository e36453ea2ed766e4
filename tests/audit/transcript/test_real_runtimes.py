"""Transcripts of what the real runtimes recorded."""

import shutil
import subprocess
import sys
import zlib

import pytest

from recorderd.audit import Demands, check_record
from recorderd.audit.transcript.transcript import Transcript, find_journal
from recorderd_journal.snapshots.objects import object_id
from tests.audit.transcript import invoice_bug
from tests.audit.transcript.support import said
from tests.install import sessions
from tests.install.test_real_gateway import PLAIN, RUN
from tests.support.browser import greens, in_browser
from tests.support.machine import Machine


@pytest.fixture
def machine(folder):
    with Machine(folder) as started:
        yield started


@pytest.fixture
def day(machine):
    return invoice_bug.record(machine, "--journal")


def transcript_of(machine, *, journal=True):
    [record], steps = sessions.records(machine.data), []
    verdict = check_record(record, Demands(), on_step=steps.append)
    return Transcript(verdict, steps, find_journal(verdict, machine.data / "journal") if journal else None)


@in_browser
def test_a_day_of_claude_code_reads_as_it_happened(machine, day, cli, folder, browser):
    done = cli("report", "--journal", day, "--dir", machine.data, "-o", folder / "page.html")
    assert done.exit_code == 0, done.output
    page = browser.open(folder / "page.html")

    titles = page.locator(".turn > .entry:not(.is-event)").evaluate_all(
        "all => all.map(e => e.querySelector('b').textContent)"
    )
    assert " ".join(titles) == "Prompt Answer Bash Answer Read Answer Edit Bash Agent Answer Prompt Bash Bash Answer"
    assert page.locator(".nested .what b").all_text_contents() == ["Grep", "Answer"]
    assert "FAILED: expected 60, got 59" in page.text_content(".has-failed pre.end")
    assert page.locator(".diff .removed").all_text_contents() == [
        "-    return int(net * (1 + tax_rate))",
        '-VERSION = "1.4.0"',
    ]
    assert "read /home/dev/token" in page.text_content(".went-outside .seen")
    assert "has been denied" in page.text_content(".entry:has(.no-outcome)")
    assert page.locator(".turn-costs td:nth-child(3)").all_text_contents() == ["80", "30"]
    assert invoice_bug.SECRET not in page.content()
    assert [text for _, text, proof in said(transcript_of(machine)) if proof != "proven"] == [
        '@@ -1 +1,2 @@\n-VERSION = "1.4.0"\n+VERSION = "1.4.1"\n+TOKEN = "[REDACTED]"'
    ]
    bare = transcript_of(machine, journal=False)
    assert ([turn.calls for turn in bare.turns], bare.cost.tokens_in, said(bare)) == ([0, 6, 2], 110, [])
    shown = cli("show", day, "--journal", "--dir", machine.data, "--outside").stdout
    assert "↳ OUTSIDE: read /home/dev/token" in shown and "check.py" not in shown
    assert_reports_are_true(day, cli, folder, page)

    old = b'VERSION = "1.4.0"\n'
    [store] = machine.data.glob("journal/**/objects")
    name = object_id("blob", old)
    (store / name[:2]).mkdir(exist_ok=True)
    for pack in store.glob("pack/*.idx"):
        unpack(store, pack)
    (store / name[:2] / name[2:]).write_bytes(zlib.compress(b"blob 7\0forged\n"))
    found = said(transcript_of(machine))
    assert "forged" not in str(found) and "is not what the journal names" in str(found)


def assert_reports_are_true(record, cli, folder, tab):
    """Of the record as it is, cut off before its call outside, and with a line removed."""

    def page_of(lines, status):
        (folder / "copy" / record.name).write_bytes(b"".join(lines))
        done = cli("report", folder / "copy" / record.name, "-o", folder / "page.html")
        assert done.exit_code == status, done.output
        tab.goto((folder / "page.html").as_uri())
        return tab

    tab.set_viewport_size({"width": 360, "height": 700})
    shutil.copytree(record.parent, folder / "copy")
    lines = record.read_bytes().splitlines(keepends=True)
    page = page_of(lines, 0)
    assert greens(page) and "does not show that the call did not run" in page.inner_text("main")
    page.select_option("[name=tool]", label="Edit (1)")
    assert page.locator(".steps tbody tr:not(.observed)").count() == 1
    page.click("text=Show what went outside")
    beyond = page.locator(".steps .beyond").first
    box = beyond.bounding_box()
    assert "/home/dev/token" in beyond.inner_text() and box["x"] + box["width"] <= 360

    page = page_of([*lines[:8], *lines[9:]], 1)
    assert page.inner_text("h1").startswith("FAILED") and not greens(page)
    assert "not closed" in page_of(lines[:8], 0).inner_text("h1")


def unpack(store, index):
    pack = index.with_suffix(".pack").read_bytes()
    index.unlink()
    subprocess.run(["git", "--git-dir", store.parent, "unpack-objects", "-q"], input=pack, check=True)


@pytest.mark.parametrize(
    ("runtime", "script", "expected"),
    [
        (
            "codex",
            [[sessions.exec_command("echo hi")], [("apply_patch", sessions.PATCH)], "Done."],
            ["echo hi", "hi\n", "-hello world\n+héllo 世界"],
        ),
        (
            "gemini",
            [["Let me see.", sessions.run_shell_command("echo hi | tee new.txt")], "Done."],
            ["Let me see.", "echo hi | tee new.txt", "hi", "@@ -0,0 +1 @@\n+hi"],
        ),
    ],
)
def test_codex_and_gemini_cli_have_their_commands_edits_and_each_text_once(machine, runtime, script, expected):
    if runtime == "gemini":
        machine.run("recorderd", "install", "gemini")
    machine.run(*RUN, *sessions.START[runtime]("one"), scripts={"one": script})

    found = said(transcript := transcript_of(machine))
    texts = [text for _, text, _ in found if not text.startswith("Exit code: 0")]
    assert texts == [sessions.prompt("one"), *expected, "Done."]
    assert all(proof.holds for *_, proof in found) and transcript.turns[-1].cost.usd > 0


def test_a_program_without_hooks_has_its_prompt_calls_and_answer_from_the_gateway(machine):
    machine.write("project/agent.py", PLAIN)
    env = {"OPENAI_BASE_URL": f"{machine.env['ANTHROPIC_BASE_URL']}/v1"}
    machine.run(*RUN, sys.executable, "agent.py", scripts={"plain": [[("add", {"a": 1})], "It is 3."]}, env=env)

    told = [("Prompt", sessions.prompt("plain")), ("add", "3"), ("Answer", "It is 3.")]
    transcript = transcript_of(machine)
    assert said(transcript) == [(*one, "vouched for") for one in told]
    assert transcript.window().turns[0][1][1].subject == "a: 1"
