"""Observations in `show`, `ls`, the CSV and a handover."""

import csv
import json
import select
import subprocess
import tracemalloc
from types import SimpleNamespace

import pytest

from recorderd.audit.collection.placement import Placement
from recorderd.audit.render.boundary_sentences import not_checked, unrecorded, unrecorded_counts
from recorderd.audit.render.sentences import outside_words
from recorderd.audit.transcript.entries import Block, Proof
from recorderd.cli.show_text import TranscriptText
from recorderd_format import names
from tests.audit.support import HOSTILE, SECRET, observed_day
from tests.support import RECORDERD
from tests.support.forger import OBSERVED_POLICY, BoundaryForger, Forger


@pytest.fixture
def record(folder):
    return observed_day(folder / "records")


def placed(cli, record, *flags):
    steps = json.loads(cli("show", record, "--json", *flags).stdout)["steps"]
    return [(s.get("path") or s["host"], s["call_seq"], s["named"]) for s in steps if "named" in s]


def test_show_puts_each_observation_under_its_call_and_marks_what_that_did_not_name(cli, record):
    assert placed(cli, record) == [
        ("CLAUDE.md", None, False),
        ("build.sh", 4, True),
        (SECRET, 4, False),
        ("src/a.py", 6, True),
        ("evil.test", None, False),
    ]
    lines = [" ".join(line[20:].split()) for line in cli("show", record, "--outside").stdout.splitlines()[1:4]]
    assert lines[0].startswith("Bash completed")
    assert lines[1:] == [
        f"↳ OUTSIDE: read {SECRET} [not named by the call]",
        "· OUTSIDE: connected to evil.test:443 at 192.0.2.1 [between calls]",
    ]


def test_show_of_the_boundary_record_names_the_calls(cli, record):
    shown = cli("show", record.with_name("boundary~of-b1.jsonl")).stdout
    assert f"read {SECRET}  [during Bash, line 4 of s1]  [not named by the call]" in shown
    assert "no outcome" not in shown


def test_following_ends_with_what_was_observed_outside(cli, record, monkeypatch):
    monkeypatch.setattr("recorderd.audit.verify.follow._QUIET_SECONDS", 0)
    assert f"read {SECRET}" in cli("show", record, "--follow").stdout


def test_following_shows_an_observation_while_its_call_is_open(folder, processes):
    agent = (boundary := BoundaryForger()).begin().ask("Bash")
    record, growing = agent.save(folder), boundary.save(folder)
    following = processes.start(RECORDERD, "show", record, "--follow", stdout=subprocess.PIPE, text=True)
    assert "Bash" in [following.stdout.readline() for _ in range(2)][-1]
    written = len(boundary.raws)
    with growing.open("ab") as file:
        file.writelines(boundary.saw("read", SECRET, at=agent).raws[written:])
    assert select.select([following.stdout], [], [], 60)[0]
    assert f"↳ OUTSIDE: read {SECRET}  [not named by the call]" in following.stdout.readline()


def test_show_counts_what_goes_unrecorded_and_lists_it_with_all(cli, record):
    folded, whole = cli("show", record).stdout, cli("show", record, "--all").stdout
    assert "leaves 2 path patterns and 0 host patterns unrecorded; --all" in folded and "/usr/**" not in folded
    assert "Unrecorded reads: /usr/**" in whole and "path patterns" not in whole
    assert "/usr/**" in cli("show", record, "--json").stdout


def test_an_exclusion_is_not_counted_as_unrecorded():
    section = {"read": ["/proc/**", "!/proc/kcore"], "hosts": ["*.test", "!evil.test"]}
    (line,) = unrecorded_counts(SimpleNamespace(has_section=True, section=section))
    assert "1 path pattern and 1 host pattern" in line


def test_three_kinds_that_no_sensor_covered_read_as_a_list():
    doubts = not_checked(SimpleNamespace(), SimpleNamespace(covered=()))
    assert next(doubts).startswith("Which files, programs and connections were used")


def test_a_command_that_has_a_mark_of_its_own_is_named(capsys):
    text = TranscriptText({}, outside=False, full=False)
    text._block(Block(label="", form="command", text="ls", proof=Proof.PROVEN), "", with_proof=True)
    assert capsys.readouterr().out == "├ command (proven)\n│ $ ls\n"


def test_long_lists_of_what_goes_unrecorded_are_shown_whole_in_lines_that_fit():
    read = ["/usr/**", *(f"/etc/file-{n}" for n in range(60)), "/home/dev/.ssh/**"]
    lines = [
        *unrecorded(
            SimpleNamespace(has_section=True, section={"read": read, "write": [], "hosts": [], "unreadable": []})
        )
    ]
    assert lines[:2] == ["Unrecorded reads:", "  /usr/**, /home/dev/.ssh/**"]
    assert lines[2].startswith("  In /etc/: file-0, file-1,")
    assert max(map(len, lines)) < 116 and "".join(lines).count("file-") == 60


def test_of_parallel_calls_the_one_that_names_a_file_gets_it_and_a_denied_call_gets_nothing_later(cli, folder):
    agent = (boundary := BoundaryForger()).begin().ask("Read", paths=["a"], use_id="a").ask("Read", paths=["b"])
    boundary.saw("read", "a", "b", "c", at=agent)
    agent.answer().answer(tool={"name": "Read", "use_id": "a"}).ask("Bash").add(names.STOP)
    boundary.saw("read", "d", at=agent).end(agent.close()).save(folder)
    assert placed(cli, agent.save(folder)) == [("a", 2, True), ("b", 3, True), ("c", 3, False), ("d", None, False)]


def test_a_batch_that_came_late_is_placed_by_when_it_happened(cli, folder):
    early = Forger(at_ms=0)
    agent = (boundary := BoundaryForger()).begin().ask("Bash")
    early.at_ms = agent.at_ms
    boundary.saw("read", "second", at=agent.answer().ask("Bash")).saw("read", "first", at=early)
    boundary.end(agent.answer().close()).save(folder)
    assert placed(cli, agent.save(folder)) == [("first", 2, False), ("second", 4, False)]


def test_what_was_outside_in_another_session_of_the_run_is_shown_and_exported_once(cli, folder):
    boundary = BoundaryForger()
    outer = boundary.begin("outer").call().close()
    boundary.at_ms = outer.at_ms
    inner = boundary.begin("inner").ask("Bash")
    boundary.saw("read", SECRET, "own", at=inner).end(inner.answer().close()).save(folder)
    inner.save(folder)
    shown = cli("show", outer.save(folder)).stdout
    assert f"read {SECRET}  [during Bash, line 2 of inner]" in shown and "read own" not in shown
    rows = csv.DictReader(cli("export", folder, "--format", "csv").stdout.splitlines())
    assert [row["session"] for row in rows if row["paths"] == SECRET] == ["inner"]


def test_an_observed_name_stays_text(cli, folder):
    agent = (boundary := BoundaryForger()).begin().ask("Bash")
    boundary.saw("read", f"/{HOSTILE}", "=cmd()", at=agent).end(agent.answer().close()).save(folder)
    for command in (["show"], ["verify"], ["export", "--format", "csv"]):
        shown = cli(*command, agent.save(folder)).stdout
        assert "owned" in shown and "\x1b" not in shown and '"=cmd' not in shown


def sessions(cli, folder, *flags):
    return [row["session"] for row in map(json.loads, cli("ls", folder, "--json", *flags).stdout.splitlines())]


def test_ls_lists_a_boundary_record_only_if_it_has_no_session(cli, record):
    BoundaryForger("b2").saw("write", "/srv/x").end().save(record.parent)
    rows = [json.loads(line) for line in cli("ls", record.parent, "--json").stdout.splitlines()]
    assert {(row["session"], row["calls"], row["outside"]) for row in rows} == {("s1", 2, 2), ("boundary~of-b2", 0, 1)}
    assert sessions(cli, record.parent, "--path", "/srv") == ["boundary~of-b2"]


@pytest.mark.parametrize(
    "flags", [("--path", "id_ed25519"), ("--host", "evil.test"), ("--host", "192.0.2.1"), ("--outside",)]
)
def test_ls_finds_a_session_by_what_was_observed(cli, record, flags):
    Forger("other").work().save(record.parent)
    assert sessions(cli, record.parent, *flags) == ["s1"]


def test_ls_says_that_an_unobserved_session_could_not_be_searched(cli, folder):
    Forger(policy=OBSERVED_POLICY, labels={names.UNOBSERVED: True}).work().save(folder)
    assert "could not be searched in full: they were not observed" in cli("ls", folder, "--path", "x").stderr


@pytest.mark.parametrize("whole_folder", [False, True])
def test_the_csv_has_a_row_for_each_observation(cli, record, whole_folder):
    text = cli("export", record.parent if whole_folder else record, "--format", "csv").stdout
    rows = list(csv.DictReader(text.splitlines()))
    assert len(rows) == 2 + 5
    [secret] = [row for row in rows if row["paths"] == SECRET]
    cells = [secret[name] for name in ("session", "seq", "tool", "use_id", "result", "outside")]
    assert cells == ["s1", "4", "boundary.read", "call-4", "observed", "yes"]


def test_exporting_a_session_takes_its_boundary_record_along(cli, record, folder):
    assert cli("export", record, "-o", folder / "out").exit_code == 0
    assert cli("verify", folder / "out").exit_code == 3
    assert (folder / "out/boundary~of-b1.witness.jsonl").exists()


def test_placing_observations_holds_none_of_them_in_memory(folder, monkeypatch):
    monkeypatch.setattr("recorderd_format.limits.OPEN_CALL_BYTES", 100_000)
    monkeypatch.setattr("recorderd.audit.verify.parallel.core_count", lambda: 1)
    peaks = []
    for count in (6_000, 18_000):
        agent = (boundary := BoundaryForger()).begin().ask("Bash")
        boundary.saw("read", *(f"src/{n:0400}" for n in range(count)), at=agent).end(agent.answer().close()).save(
            folder
        )
        record = str(agent.save(folder))
        tracemalloc.start()
        assert sum(1 for _ in Placement.of(record)) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] * 1.3


def test_a_boundary_records_reserved_entries_are_put_in_words():
    outside = {"paths": [f"{names.PROTECTED_PATH}.claude/settings.json", f"{names.UNSEEN_PATH}abi"]}
    assert outside_words(outside) == [
        "protected path .claude/settings.json",
        "not seen: system calls of another architecture",
    ]
