"""`last`, and the start of an id."""

import json
import os
import subprocess

import pytest

from recorderd.datadir.layout import DataFolder
from recorderd_format import names
from recorderd_format.lines import now_ms
from tests.everyday.support import keep, rows
from tests.support import RECORDERD, need
from tests.support.forger import BoundaryForger, Forger


@pytest.fixture
def shop(folder, monkeypatch):
    """`shop-1` began first and was resumed last. The latest of all is a boundary record, and then the blog's."""
    (folder / "shop/.git").mkdir(parents=True), (folder / "shop/src").mkdir(), (folder / "bare").mkdir()
    start = now_ms() - 100_000
    keep(Forger("shop-2", at_ms=start + 1000).work(), folder / "shop", "Second")
    keep(Forger("shop-1", at_ms=start).work().add(names.SESSION_START, after_ms=5000).close(), folder / "shop", "First")
    keep(Forger("blog-1", at_ms=start + 9000).work(), folder / "blog", "Third")
    keep(BoundaryForger(at_ms=start + 20_000).end(), folder / "shop")
    for age, run in enumerate(("blog-1", "shop-1", "shop-2")):
        os.utime(DataFolder().journal / f"{run}.jsonl", (1000 - age, 1000 - age))
    monkeypatch.chdir(folder / "shop/src")


def test_last_is_this_projects_latest_session_in_every_command(shop, cli, folder):
    commands = {
        "verify last": "shop-1.jsonl: INTACT",
        "show last --json": '"shop-1"',
        f"report last -o {folder}/page.html": "page.html",
        "export last --format csv": "shop-1",
        "reveal last --seq 3 --journal": "last session of shop is shop-1",
        "diff last": "last session of shop is shop-1",
        "events last": '"shop-1"',
        "journal trace last": "First",
        "journal lineage last": "shop-1  open",
        "journal costs last": "The last run is shop-1.",
    }
    for command, expected in commands.items():
        output = cli(*command.split()).output
        assert expected in output and "shop-2" not in output and "blog" not in output, (command, output)
    assert "shop-1" in (folder / "page.html").read_text()


def test_outside_any_project_last_is_the_latest_of_all_and_says_so(shop, cli, folder, monkeypatch):
    monkeypatch.chdir(folder / "bare")
    for command in (["verify"], ["journal", "trace"]):
        done = cli(*command, "last")
        assert "blog-1" in done.stdout and "This folder's project has none." in done.stderr


def test_a_file_named_last_stands_for_itself_and_no_session_is_a_clear_error(cli, folder, monkeypatch):
    monkeypatch.chdir(folder)
    for command in (["show"], ["journal", "trace"]):
        assert "so none is the last" in cli(*command, "last").stderr
    Forger("other").work().save(folder).rename("last")
    assert "Session other" in cli("verify", "last").stdout


def test_the_start_of_an_id_names_a_run_and_an_ambiguous_one_names_the_candidates(shop, cli):
    assert json.loads(cli("journal", "trace", "BL", "--json").stdout)["run"]["run_id"] == "blog-1"
    assert [*rows(cli("events", "bl"))] == ["blog-1"]
    for command in ("trace", "lineage", "costs", "fork", "compare blog-1", "metrics list --run-id"):
        done = cli("journal", *command.split(), "shop")
        assert done.exit_code == 3 and "2 runs start with shop: shop-1, shop-2" in done.stderr, command


def test_the_id_of_a_pruned_run_is_not_taken_for_the_start_of_another(cli):
    keep(Forger("run-1").work(), None, "Old", ("run_finished", {}, {"status": "ended"}))
    os.utime(DataFolder().journal / "run-1.jsonl", (0, 0))
    keep(Forger("run-10").work(), None, "New")
    cli("journal", "prune", "--days", 1)
    assert "was pruned" in cli("journal", "trace", "run-1").stderr


@pytest.mark.parametrize("closed", ["", "records"])
def test_a_folder_that_may_not_be_read_is_named_as_the_reason_why_no_session_is_found(closed, folder):
    need("setpriv", root=True)
    Forger("abc").work().save(folder / "data/records")
    (folder / "data" / closed).chmod(0)
    show = "setpriv", "--bounding-set=-dac_override,-dac_read_search", RECORDERD, "show", "--dir", folder / "data"
    for name in ("abc", "last"):
        done = subprocess.run([*show, name], capture_output=True, text=True, check=False)
        assert done.returncode == 2 and f"{folder / 'data' / closed}: Permission denied" in done.stderr, done.stderr
