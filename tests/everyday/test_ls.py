"""What `ls` and the console know of a session beside its verdict."""

import os
import shutil
import stat
import time

import pytest
from rich.cells import cell_len

from recorderd.audit import Demands
from recorderd.datadir.layout import DataFolder
from recorderd.fleet.index.filters import SessionFilter
from recorderd.fleet.index.index import Index
from recorderd.ui.protocol import Question, Settings
from recorderd.ui.site import Site
from recorderd_format import names
from recorderd_format.lines import now_ms, parse_time
from tests.everyday.support import BERLIN, keep, rows
from tests.support import RECORDERD
from tests.support.forger import OBSERVED_POLICY, Forger
from tests.support.terminal import on_terminal

LONG = "-7c1e-4b6a-9d55-0123456789ab"


def priced(session, model="claude-sonnet-4-5", **options):
    usage = {names.USAGE: f"0 {model},1,100000,10000,0,0"}
    return Forger(session, **options).add(names.USER_PROMPT).add(names.STOP, labels=usage, after_ms=754_000).close()


def test_the_daemon_keeps_the_project_for_the_owner_and_no_record_or_handover_has_it(daemon, cli, folder):
    daemon.send("SessionStart", root="/work/merger-plans")
    daemon.send("SessionEnd", root="/work/merger-plans")
    for source in (daemon.data, daemon.records):
        assert rows(cli("ls", source, "--json"))["s"]["project"] == "merger-plans"
    assert stat.S_IMODE(DataFolder(daemon.data).projects.stat().st_mode) == 0o600
    for form in ("records", "csv", "parquet"):
        assert (
            cli("export", daemon.data, "--project", "merger*", "--format", form, "-o", folder / f"out/{form}").exit_code
            == 0
        )
    written = [path for path in (*(folder / "out").rglob("*"), daemon.record()) if path.is_file()]
    assert not [path for path in written if b"merger" in path.read_bytes()]
    assert rows(cli("ls", folder / "out/records", "--json"))["s"]["project"] is None
    assert rows(cli("ls", folder / "out/records", "--json", "--dir", daemon.data))["s"]["project"] == "merger-plans"


def test_a_project_is_chosen_by_name_by_folder_or_as_this_one(cli, folder, monkeypatch):
    (folder / "shop/.git").mkdir(parents=True), (folder / "shop/src").mkdir()
    for session, project in {"a": "shop", "b": "shop/src", "c": "shop-2", "d": "it's [odd]"}.items():
        keep(Forger(session).work(), folder / project)
    keep(Forger("e").work())
    monkeypatch.chdir(folder / "shop/src")
    for typed, sessions in {
        "SHOP": "a",
        "shop*": "ac",
        ".": "ab",
        "..": "ab",
        "./": "b",
        "it's [odd]": "d",
        "x": "",
    }.items():
        assert "".join(sorted(rows(cli("ls", "--json", "--project", typed)))) == sessions, typed


def test_the_owners_facts_follow_their_files(cli, folder):
    def facts():
        return [rows(cli("ls", "--json"))["a"][name] for name in ("project", "first_prompt")]

    data, record = DataFolder(), Forger("a").work()
    keep(record)
    assert facts() == [None, None]
    data.projects.write_bytes(b'\xff\n[]\n{"session": "torn')
    keep(record, folder / "shop", "Fix the bug")
    assert facts() == ["shop", "Fix the bug"]
    shutil.move(data.journal, folder / "elsewhere")
    assert facts() == ["shop", None]
    assert rows(cli("ls", "--json", "--journal", folder / "elsewhere"))["a"]["first_prompt"] == "Fix the bug"
    os.unlink(data.projects)
    assert facts() == [None, None]


def test_a_cost_comes_from_the_record_or_else_the_journal_and_is_otherwise_unknown(cli, folder):
    answer = "model_response", {}, {"model": "claude-sonnet-4-5", "usage": {"input_tokens": 100_000}}
    keep(priced("counted"), folder, "Go", answer)
    keep(Forger("journaled").work(), folder, "Go", answer)
    keep(Forger("journaled~2").work())
    keep(Forger("hooks").work(), folder, "Go")
    keep(priced("unlisted", "a-model"))
    costs = {session: row["cost_usd"] for session, row in rows(cli("ls", "--json")).items()}
    unknown = dict.fromkeys(("journaled~2", "hooks", "unlisted"))
    assert costs == {"counted": pytest.approx(0.45), "journaled": pytest.approx(0.3), **unknown}
    assert cli("ls").stdout.count(" unknown ") == 3


def test_the_record_says_how_a_session_ended_and_how_long_it_took(cli):
    def asked(session):
        return Forger(session).add(names.USER_PROMPT)

    keep(asked("finished").add(names.STOP).close(after_ms=600_000, labels={names.CLOSED_BY: "idle"}))
    keep(asked("interrupted").add(names.STOP, agent={"id": "sub"}).close())
    keep(asked("api_error").add("StopFailure").close())
    keep(asked("error").add(names.STOP).close(reason="error"))
    keep(asked("open").add(names.STOP))
    listed = rows(cli("ls", "--json"))
    assert len(listed) == 5 and all(row["outcome"] == session for session, row in listed.items())
    assert listed["finished"]["length_ms"] < 1000 and listed["open"]["verdict"] == "not_closed"


def test_the_lists_mark_a_session_that_was_not_observed_as_its_policy_asks(cli):
    keep(Forger(policy=OBSERVED_POLICY, labels={names.UNOBSERVED: True}).work())
    assert "not observed" in cli("ls").stdout
    data = DataFolder()
    site = Site(Settings(str(data.root), data.root, data.journal, None, Demands(), []), lambda results, *_: results)
    assert "Not observed" in site.answer(Question("/", False)).html


def test_both_of_two_diverging_copies_are_marked(cli, folder):
    Forger("a", at_ms=1000).call("Read").close().save(folder / "one")
    Forger("a", at_ms=1000).call("Bash").close().save(folder / "two")
    Forger("b").work().save(folder / "two")
    done = cli("ls", folder)
    assert done.exit_code == 1 and [line.count("CONTRADICTED") for line in done.stdout.splitlines()] == [0, 1, 1, 0]
    assert rows(cli("ls", folder, "--json"))["a"]["contradicted_by"] == [str(folder / "one/a.jsonl")]


@pytest.mark.parametrize("columns", [80, 160])
def test_ls_fits_the_terminal_and_its_ids_can_be_typed_back(columns, cli, folder):
    hour_ago = now_ms() - 3_600_000
    keep(priced("3f2a9c1e" + LONG, at_ms=hour_ago), folder / "a-project-with-a-very-long-name", "世界 \x1b[2J\n" * 50)
    keep(Forger("3f2a9c1e" + LONG + "~2", at_ms=hour_ago + 1).work(), folder / "世界世界世界世界世界世界")
    keep(Forger("01990000-aa" + LONG).call("Curl", hosts=["x.test"]), folder / "shop", "Fix the bug")
    keep(Forger("01990000-ab" + LONG).work())
    time.sleep(0.05)  # what has only just changed is checked again
    cli("ls")  # so that no progress bar is drawn
    text = on_terminal(RECORDERD, "ls", columns=columns, env={"TZ": "<+0545>-5:45"}).partition("Not checked")[0]
    assert max(map(cell_len, text.splitlines())) <= columns, text
    for part in ("STARTED (+0545)", "12m34s", "$0.45", "1 outside", "not closed", "Fix the bug", r"世界 \x1b[2J"):
        assert part in text, text
    assert "4 sessions: $0.45 at list prices, without 3 of unknown cost." in text
    for short in ("3f2a9c1e", "3f2a9c1e~2", "01990000-aa", "01990000-ab"):
        assert short in text.split(), text
        assert short.replace("~", LONG + "~") in cli("verify", short).stdout.splitlines()[0]


def test_the_index_searches_sorts_and_sums_by_local_day_project_and_model(folder, zone):
    zone(BERLIN)
    keep(priced("a", at_ms=parse_time("2027-03-27T22:30:00Z")), folder / "shop", "Fix the STRASSE")
    keep(priced("b", "claude-haiku-4-5", at_ms=parse_time("2027-03-28T22:30:00Z")), folder / "Blog", "Fix it")
    keep(Forger("c", at_ms=parse_time("2027-03-28T23:00:00Z")).call("Curl", hosts=["x.test"]), folder / "shop")

    def ask(view):
        def found(order="started", **filters):
            return "".join(
                row["session"] for row in view.sessions(SessionFilter(**filters), order=order, descending=True)
            )

        def sums(*by):
            figures = ("sessions", "outside", "without_cost")
            return [
                (*map(row.get, (*by, *figures)), round(row["cost_usd"] or -1, 2))
                for row in view.sums(SessionFilter(), *by)
            ]

        assert [found(order) for order in ("cost", "project", "verdict", "length")] == ["abc", "cab", "cba", "bac"]
        assert [found(words=words) for words in ("fix", "straße shop", "haiku", "'\ud800")] == ["ba", "a", "b", ""]
        assert [found(verdicts=[name]) for name in ("outside", "not_closed", "intact", "failed")] == [
            "c",
            "c",
            "ba",
            "",
        ]
        assert (found(models=["claude-haiku-4-5"]), found(outcomes=["open"])) == ("b", "c")
        assert sums("day") == [("2027-03-27", 1, 0, 0, 0.45), ("2027-03-29", 2, 1, 1, 0.15)]
        assert sums("project") == [("Blog", 1, 0, 0, 0.15), ("shop", 2, 1, 1, 0.45)]
        assert sums("model") == [
            ("claude-haiku-4-5", 1, 0, 0, 0.15),
            ("claude-sonnet-4-5", 1, 0, 0, 0.45),
            (None, 1, 1, 1, -1),
        ]

    Index(str(DataFolder().root), Demands()).read(ask)
