"""`recorderd diff`."""

import json
import os
import pty
import random
import shutil
import subprocess
import time
from difflib import SequenceMatcher

from recorderd import read_events
from recorderd.audit.packs.layout import write_pack
from recorderd_journal.snapshots.line_history import LineHistory
from tests.journal.snapshots.support import files_in
from tests.journal.support import chained
from tests.support import RECORDERD, run


def diff(session, *options):
    done = session.project.command("diff", session.id[:13], *options)
    assert done.exit_code == 0, done.stderr
    return done


def applied(session, start, *options):
    """The files of `start` once git has applied the session's patch to them."""
    session.project.sh("git apply", start, diff(session, *options).stdout_bytes)
    return files_in(start)


def copy_of(project):
    return shutil.copytree(project.root, project.folder / "start", symlinks=True)


def later(script):
    """Leaves a process that runs `script` at `let_go`."""
    return f"mkfifo ~/go ~/done; (read _ < ~/go; {script}; exec > ~/done) > /dev/null 2>&1 &"


def let_go(project):
    project.sh("echo > ~/go; cat ~/done; rm ~/go ~/done")


def test_the_patch_turns_the_first_files_into_the_last_and_holds_no_escape(project):
    project.sh(r"seq 50 > old; printf 'a\r\nb' > dos; echo x | tee run gone file é > log; printf '\0\1' > bin")
    start, session = copy_of(project), project.session().prompt()
    session.call(r"mv old new; printf '\r\nc' >> dos; chmod +x run; rm gone file; printf '\0\2' > bin; echo y >> é")
    session.call(r"mkdir file; : > file/empty; ln -s $'\e[2J' link; printf '\e]0;title\a\n' | tee -a log > $'n\e[1m'")
    session.send("Stop")
    assert applied(session, start) == files_in(project.root)
    assert "\x1b" not in diff(session).stdout + diff(session, "--stat").stdout
    assert "rename to new" in diff(session).stdout
    assert "11 files changed" in diff(session, "--stat").stdout

    screen, terminal = pty.openpty()
    options = "--dir", project.daemon.data, "--journal", project.traces
    env = {"HIVE_HOOK_DIR": project.daemon.hook_dir}
    run(RECORDERD, "diff", session.id, *options, env=env, stdout=terminal, capture_output=False, check=True)
    shown = os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)
    assert rb"+\x1b]0;title\x07" in shown
    assert b"\x1b]" not in shown and b"\x1b[2J" not in shown


def test_changes_between_turns_are_not_the_agents_even_in_its_own_files(project):
    project.sh("printf 'one\ntwo\nthree\n' | tee both > users")
    start, session = copy_of(project), project.session().send("SessionStart")
    project.sh("echo early > early")
    session.prompt().call("echo agent-1 >> both; echo mine > made; " + later("echo background >> made"))
    let_go(project)
    session.send("Stop")
    project.sh("echo user >> both; sed -i s/two/user-two/ both users; chmod +x both")
    session.prompt().call("echo agent-2 >> both")
    project.sh("sed -i s/one/after-an-interruption/ both")
    session.prompt().call("sed -i s/user-two/agent-two/ both")
    session.send("Stop")
    assert applied(session, start) == {
        "both": (b"one\nagent-two\nthree\nagent-1\nagent-2\n", False),
        "made": (b"mine\nbackground\n", False),
        "users": (b"one\ntwo\nthree\n", False),
    }


def test_what_the_user_saves_during_a_turn_is_not_the_agents(project):
    project.sh("printf 'one\ntwo\n' | tee both edited > users; ln -s edited link")
    start, session = copy_of(project), project.session().prompt()
    project.sh("echo before-any-call >> users")
    with subprocess.Popen(["sleep", "60"], cwd=project.root) as editor:  # started by no call
        try:
            time.sleep(0.02)  # the kernel tells a process's start to a hundredth of a second
            session.call("echo agent >> both")
            project.sh("sed -i s/one/while-it-thinks/ both")
            with session.calling("Edit", file_path=str(project.root / "link")):
                project.sh("echo while-it-asks > new; echo edit >> edited")
            session.send("Stop")
        finally:
            editor.kill()
    assert applied(session, start) == {
        "both": (b"one\ntwo\nagent\n", False),
        "edited": (b"one\ntwo\nedit\n", False),
        "users": (b"one\ntwo\n", False),
        "link": "edited",
    }
    assert "not shown: both, new, users." in diff(session).stderr
    assert "not shown: new." in diff(session, "--call", "call2").stderr


def test_what_a_command_left_running_changes_is_the_agents_wherever_it_runs_and_in_later_turns(project):
    session = project.session().prompt()
    session.call("cd /; " + later(f"echo 1 > {project.root}/daemons"))
    session.send("Stop").prompt()
    with session.calling("Write", file_path=str(project.root / "written")):
        let_go(project)
    with session.calling("Write", file_path="relative"):
        project.sh("echo 2 > unknown")
    (empty := project.folder / "empty").mkdir()
    assert applied(session.send("Stop"), empty).keys() == {"daemons", "unknown"}


def test_whatever_others_do_in_between_the_result_has_all_the_agents_lines_and_none_of_theirs():
    for seed in range(200):
        choose, text = random.Random(seed), [b"start %d\n" % n for n in range(6)]
        history, removed, others = LineHistory(b"".join(text)), set(), choose.random() < 0.8
        for step in range(8):
            is_agents, at = not others or choose.random() < 0.5, choose.randint(0, len(text))
            added = [b"%b %d.%d\n" % (b"agent" if is_agents else b"other", step, n) for n in range(choose.randrange(3))]
            new = text[:at] + added + text[at + choose.randrange(3) :]
            hunks = [hunk for kind, *hunk in SequenceMatcher(None, text, new).get_opcodes() if kind != "equal"]
            history.change(b"".join(new), hunks, is_agents=is_agents)
            removed |= set(text) - set(new) if is_agents else set()
            text = new
        result = history.result().splitlines(True)
        assert [line for line in result if line in text] == [line for line in text if b"other" not in line]
        assert not any(b"other" in line or line in removed for line in result)
        assert others or result == text


def test_one_call_is_named_by_its_line_or_its_id(project):
    session = project.session().prompt()
    session.call("echo 1 > a")
    session.call("echo 2 >> a; echo 3 > b")
    with session.calling("Read"):
        pass
    lines = [line["seq"] for line in project.daemon.lines(session.id) if line["event"] == "PreToolUse"]
    second = diff(session, "--call", lines[1]).stdout
    assert second == diff(session, "--call", "call2").stdout
    assert [line for line in second.split("\n") if line[1:].isdigit()] == [" 1", "+2", "+3"]
    assert diff(session, "--call", lines[2]).stdout == ""
    refused = project.command("diff", session.id, "--call", 0)
    assert (refused.exit_code, "neither the line of a call" in refused.stderr) == (2, True)


def test_each_record_of_a_resumed_session_stands_for_its_whole_patch(project):
    session = project.session().prompt()
    session.call("echo 1 > a")
    resumed(session).call("echo 2 > b")
    later, whole = project.daemon.record(f"{session.id}~2"), diff(session).stdout
    assert "+1\n" in whole and "+2\n" in whole
    for name in (f"{session.id}~2", f"{session.id[:8]}~2", session.record, later):
        done = project.command("diff", name)
        assert (done.exit_code, done.stdout) == (0, whole), done.stderr


def resumed(session):
    """In a record of its own."""
    session.send("SessionEnd")
    run(RECORDERD, "keys", "rotate", "--dir", session.project.daemon.data, check=True)
    return session.send("SessionStart", source="resume").prompt()


def test_a_line_of_the_last_session_is_one_of_the_record_that_show_lists(project):
    session = project.session().prompt()
    session.call("echo 1 > a")
    resumed(session).call("echo 2 > b")
    shown = project.command("show", "last", "--json")
    [line] = [step["seq"] for step in json.loads(shown.stdout)["steps"] if step["event"] == "PreToolUse"]
    patch = project.command("diff", "last", "--call", line).stdout
    assert "+2\n" in patch and "+1\n" not in patch
    assert f"Its others are {session.record}" in shown.stderr


def test_a_session_that_was_archived_in_part_is_checked_against_both_parts(project, monkeypatch):
    project.sh("git init -q")
    session = project.session().prompt()
    session.call("echo 1 > a; git add a; git commit -qm a")
    resumed(session).call("echo 2 > b; git add b; git commit -qm b")
    (archive := project.folder / "archive").mkdir()
    with (archive / "old.zip").open("wb") as file:
        write_pack(file, [(session.record.name, session.record.read_bytes())])
    session.record.unlink()
    for command in (("diff", session.id), ("blame", "HEAD~", "--repository", project.root)):
        done = project.command(*command)
        assert done.exit_code == 1 and f"not here: {session.id}. If it was archived" in done.stderr
    assert (
        f"of {project.daemon.record(f'{session.id}~2')}"
        in project.command("blame", "HEAD", "--repository", project.root).stdout
    )

    shown = project.command("show", f"{session.id}~2", "--outside")
    assert f"not here: {session.id}." in shown.stdout
    steps = json.loads(project.command("show", f"{session.id}~2", "--json").stdout)["steps"]
    [line] = [step["seq"] for step in steps if step["event"] == "PreToolUse"]

    monkeypatch.setenv("HIVE_RECORDER_DIR", str(project.daemon.data))
    key = "--fingerprint-key", project.daemon.hook_dir / "fingerprint.key"
    done = run(RECORDERD, "diff", session.id, "--dir", archive, "--journal", project.traces, *key)
    assert done.returncode == 0 and "+1\n" in done.stdout and "+2\n" in done.stdout, done.stderr
    done = run(RECORDERD, "diff", "last", "--call", line, "--dir", archive, "--journal", project.traces, *key)
    assert done.returncode == 0 and "+1\n" not in done.stdout and "+2\n" in done.stdout, done.stderr


def test_each_project_of_a_session_can_be_shown_and_a_call_is_shown_in_its_own(project):
    project.sh("mkdir sub")
    session = project.session().prompt()
    session.call("echo 1 > a")
    session.root = project.root / "sub"
    session.env["HIVE_PROJECT_DIR"] = str(session.root)
    resumed(session).call("echo 2 > b")
    last = diff(session)
    assert (
        "+2\n" in last.stdout and "+1\n" not in last.stdout and f"{project.root}, for `diff --project`" in last.stderr
    )
    assert "+1\n" in diff(session, "--project", project.root).stdout
    assert diff(session, "--call", "call1").stdout == diff(session, "--project", project.root).stdout
    for wrong in ([project.home], [session.root, "--call", "call1"]):
        refused = project.command("diff", session.id, "--project", *wrong)
        assert refused.exit_code == 2 and f"and not in {wrong[0]}" in refused.stderr


def test_calls_made_without_the_journal_are_said_to_be_missing(project):
    session = project.session().prompt()
    session.call("echo 1 > a")
    session.send("Stop")
    assert not diff(session).stderr
    del session.env["HIVE_JOURNAL"]
    resumed(session).call("echo 2 > b")
    with session.calling("Read", file_path="b"):
        pass
    assert "The journal was off or failed for 1 call," in diff(session).stderr
    assert not diff(session, "--call", "call1").stderr


def test_the_files_that_a_killed_call_may_have_changed_are_named_after_a_resume(project):
    session = project.session().prompt()
    session.send("PreToolUse", tool_name="Bash", tool_input={"command": "work"}, tool_use_id="killed")
    project.sh("echo 1 > unsure")
    session.send("SessionStart", source="resume").prompt().send("Stop")
    project.sh("echo 1 > mine")
    session.prompt().call("true")  # as `--max-turns` ends one
    project.sh("echo 2 > mine")
    done = diff(session.prompt())
    assert not done.stdout and done.stderr.endswith("and not shown: unsure.\n")


def test_a_file_that_leaves_the_snapshots_is_not_shown_as_deleted(project):
    project.sh("mkdir out; echo 1 > out/a; echo 2 > grows; echo hush > .env")
    session = project.session().prompt()
    session.call("echo out > .gitignore; truncate -s 11M grows")
    done = diff(session, "--stat")
    assert "1 file changed" in done.stdout
    assert "grows (large), out/a (ignored)" in done.stderr
    assert diff(session, "--left-out").stdout.split()[2:] == ["secret", ".env", "large", "grows", "ignored", "out/"]


def test_two_sessions_in_one_folder_each_have_their_own_changes(project):
    one, two = project.session().prompt(), project.session().prompt()
    one.call("echo one > shared; echo 1 > a")
    two.call("echo two >> shared; echo 2 > b")
    one.call("echo one-again >> shared")
    assert two.id in diff(one.send("Stop")).stderr
    (empty := project.folder / "empty").mkdir()
    assert applied(one, empty) == {"a": (b"1\n", False), "shared": (b"one\none-again\n", False)}
    assert [line for line in diff(two.send("Stop")).stdout.split("\n") if line[:2] in ("+2", "+t", "+o")] == [
        "+2",
        "+two",
    ]


def test_a_journal_that_names_other_files_than_the_record_fails(project):
    session = project.session().prompt()
    session.call("echo 1 > a")
    session.call("echo 2 > b")
    assert "mismatch" not in (shown := project.command("show", session.id, "--all").stdout)
    assert shown.count("event_fields (proven)") == 3
    trees, events = [one.tree for one in session.snapshots()], read_events(session.journal)
    assert events[-2]["payload"]["tree"] == trees[-1]
    other = project.session().prompt()
    other.call("echo forged > b")
    events[-2]["payload"]["tree"] = other.snapshots()[-1].tree
    session.journal.write_bytes(chained(events))
    done = project.command("diff", session.id)
    assert (done.exit_code, "does not vouch for 1 snapshot" in done.stderr) == (1, True)
