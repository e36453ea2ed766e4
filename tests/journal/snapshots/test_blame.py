"""`recorderd blame`, and the check of its disclosure by a client."""

import json
import shutil

import pytest
from click.testing import CliRunner

from recorderd.cli.main import main
from tests.journal.snapshots.test_capture import KEY


@pytest.fixture(autouse=True)
def repository(project):
    project.sh("git init -q; mkdir app; echo 0 | tee README > app/main; git add .; git commit -qm first")


def blame(project, commit="HEAD", *options):
    done = project.command("blame", commit, "--repository", project.root, "--json", *options)
    origins = json.loads(done.stdout)["origins"] if done.stdout else []
    return done.exit_code, [(one["link"], one["session"], one["call"]) for one in origins]


def client_check(session, commit):
    """With a copy of the record, a clone, the recorder's public key and the disclosure alone."""
    project, client = session.project, session.project.folder / "client"
    if not client.exists():
        project.sh(f"git clone -q --bare . {client}")
    record = shutil.copy(session.record, client)
    check = "--check", project.folder / "link.json", "--commit", commit, "--repository", client
    done = CliRunner().invoke(main, list(map(str, ("reveal", record, *check, "--key", project.daemon.key_json))))
    return done.exit_code, done.stdout


def test_each_commit_that_a_call_made_is_found_and_disclosed_alone(project):
    session = project.session().prompt()
    session.call("echo 1 > a; echo 2 > b; echo private > uncommitted")
    session.call("git add a; git commit -qm a; git switch -qc side; git add b; git commit -qm b; git switch -q main")
    session.call("git merge -q side")
    assert blame(project, "HEAD~") == (0, [("made", session.id, "call2")])
    assert blame(project, "HEAD", "-o", project.folder / "link.json") == (0, [("made", session.id, "call2")])
    assert blame(project, "HEAD~2") == (1, [])
    disclosed = json.loads((project.folder / "link.json").read_text())
    assert disclosed["value"] == {"commit": project.sh("git rev-parse HEAD"), "call": "call2"}
    assert disclosed["key"] not in (project.daemon.hook_dir / "fingerprint.key").read_text()
    status, said = client_check(session, "HEAD")
    assert (status, "the call call2 made the commit" in said) == (0, True)
    assert client_check(session, "HEAD~")[0] == 1
    disclosed["value"]["commit"] = project.sh("git rev-parse HEAD~")
    (project.folder / "link.json").write_text(json.dumps(disclosed))
    assert client_check(session, "HEAD~")[0] == 1


def test_a_commit_goes_to_the_command_that_was_under_way_and_never_to_an_edit(project):
    session = project.session().prompt()
    with session.calling():
        with session.calling("Edit"):
            project.sh("git commit -q --allow-empty -m during-both")
        session.call("true")
    with session.calling("Edit"):
        project.sh("git commit -q --allow-empty -m the-users")
    session.call("true")
    assert [blame(project, commit) for commit in ("HEAD~", "HEAD")] == [(0, [("made", session.id, "call1")]), (1, [])]


@pytest.mark.parametrize("subfolder", ["", "app"])
def test_a_later_commit_with_the_same_files_is_found_though_some_were_left_out(project, subfolder):
    session = project.session(project.root / subfolder).prompt()
    session.call(f"mkdir -p a/b; echo 1 | tee a/b/c a.txt > a-; echo hush > .env; echo '{KEY}' > deploy; ln -s a l")
    session.call("truncate -s 11M big; echo 2 >> a.txt")
    session.call("true")
    session.send("Stop")
    project.sh("git add -A; git commit -qm work")
    assert blame(project, "HEAD", "-o", project.folder / "link.json") == (0, [("same tree", session.id, "call2")])
    assert {*json.loads((project.folder / "link.json").read_text())["value"]} == {"tree", "folder", "event", "call"}
    assert client_check(session, "HEAD")[0] == 0
    assert client_check(session, "HEAD~")[0] == 1


def test_part_of_the_work_is_found_but_not_disclosed(project):
    session = project.session().prompt()
    session.call("echo 1 > a; rm README")
    session.call("echo 2 > b; echo 3 > c")
    session.send("Stop")
    project.sh("git add a b README; git commit -qm part")
    assert blame(project) == (0, [("part", session.id, "call2")])
    assert blame(project, "HEAD", "-o", project.folder / "link.json")[0] == 2
    assert not (project.folder / "link.json").exists()
    project.sh("echo changed-by-hand > c; git add c; git commit -qm mine")
    assert blame(project) == (1, [])


def test_the_users_own_work_is_not_put_down_to_a_session_that_only_saw_it(project):
    session = project.session().prompt().send("Stop")
    project.sh("echo 1 > mine; git add .; git commit -qm mine; git branch mine; git reset -q --hard HEAD~")
    session.prompt().call("git merge -q mine")
    session.send("Stop")
    project.sh("echo 2 > mine; git commit -qam again")
    session.prompt().call("true")
    assert [blame(project, commit) for commit in ("HEAD", "HEAD~")] == [(1, [])] * 2
    assert "is no commit" in project.command("blame", "nonesuch", "--repository", project.root).stderr
    assert "in no git repository" in project.command("blame", "HEAD", "--repository", project.home).stderr


def test_a_commit_of_what_the_user_saved_during_a_turn_is_not_put_down_to_it(project):
    session = project.session().prompt()
    session.call("cat README")
    project.sh("echo by-hand > mine")
    session.send("Stop")
    project.sh("git add -A; git commit -qm mine")
    assert blame(project) == (1, [])


def test_no_disclosure_gives_away_a_shared_key_or_rests_on_a_damaged_record(project):
    session = project.session()
    session.env["HIVE_FINGERPRINT"] = "single"
    session.prompt().call("git commit -q --allow-empty -m empty")
    output = "-o", project.folder / "link.json"
    assert blame(project, "HEAD", *output)[0] == 2
    session.record.write_text(session.record.read_text().replace('"Bash"', '"Bush"'))
    assert blame(project, "HEAD", *output, "--disclose-shared-key") == (1, [("made", session.id, "call1")])
    assert not output[1].exists()
