"""What a snapshot holds, and what it leaves alone."""

import json
import os
import signal
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_journal.snapshots import capture, git, taking
from recorderd_journal.snapshots.history import snapshot_at
from recorderd_journal.snapshots.objects import TreeEntry, object_id, tree_id
from recorderd_journal.snapshots.pruning import sweep
from recorderd_journal.snapshots.repository import Repository
from recorderd_journal.snapshots.store import SnapshotStore, store_name
from tests.journal.snapshots.support import files_in
from tests.journal.support import command, types
from tests.support import HOOK, RECORDERD, need, run, wait_for

KEY = "-----BEGIN OPENSSH " + "PRIVATE KEY-----"


def test_files_are_kept_byte_for_byte_and_nothing_of_the_repository_runs_or_changes(project):
    project.sh(
        r"""git init -q; printf 'a\r\nb\n$Id$\n' > mixed.txt; printf '\0\377' > binary; echo x > run; chmod +x run
        ln -s /nowhere link; mkdir 'a b'; echo y > 'a b/é'; echo z > $'new\nline\377'; echo w > ':(top)*'
        git add -A; git commit -qm one
        echo '* text eol=crlf ident filter=f diff=f working-tree-encoding=UTF-16' > .gitattributes
        printf '#!/bin/sh\ntouch %s/ran\n' "$HOME" > ~/trap; chmod +x ~/trap
        for hook in post-index-change reference-transaction; do cp ~/trap .git/hooks/$hook; done
        for key in core.fsmonitor filter.f.clean filter.f.smudge diff.f.textconv diff.external core.pager; do
            git config $key ~/trap; git config --global $key ~/trap; done
        git config --global core.autocrlf true; echo '*.log' > .gitignore; touch x.log"""
    )
    repository = files_in(project.root / ".git")
    session = project.session().prompt()
    assert session.restored() == (files_in(project.root, skip=(".git", "x.log")), {"x.log": "ignored"})
    session.call("printf 'c\r\n' >> mixed.txt; chmod -x run; rm link binary; mkdir binary; echo 1 > binary/in")
    session.call("mv 'a b' moved; ln -s moved 'a b'; echo Y > moved/é")
    assert session.restored()[0] == files_in(project.root, skip=(".git", "x.log"))
    assert files_in(project.root / ".git") == repository
    assert not (project.home / "ran").exists()
    head = (project.root / ".git/refs/heads/main").read_text().strip()
    assert {(one.head, one.branch, one.root) for one in session.snapshots()} == {(head, "main", str(project.root))}
    for path in (project.traces / "snapshots", *(project.traces / "snapshots").rglob("*")):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077


def test_what_is_left_out_is_listed_and_reaches_no_object(project):
    project.sh(
        f"""mkdir -p deps/x .ssh ~/.config/git; echo deps/ > .gitignore; echo '*.swp' > ~/.config/git/ignore
        for name in deps/x/y a.swp .env .env.local tls.key witness.seed .ssh/config; do echo hush > $name; done
        printf -- '{KEY}\\nhush\\n' > deploy; echo 'HEADER = "{KEY}"' > code.py; echo A= > .env.example
        truncate -s {limits.SNAPSHOT_FILE_BYTES + 1} big; echo small > grows; mkfifo pipe"""
    )
    project.traces = project.root / "notes/journal"
    project.traces.mkdir(parents=True)
    session = project.session().prompt()
    session.call(f"truncate -s {limits.SNAPSHOT_FILE_BYTES + 1} grows")
    kept, left_out = session.restored()
    assert set(kept) == {".gitignore", "code.py", ".env.example"}
    assert left_out == {
        **dict.fromkeys(("deps/", "a.swp"), "ignored"),
        **dict.fromkeys((".env", ".env.local", "tls.key", "witness.seed", ".ssh/config", "deploy"), "secret"),
        **dict.fromkeys(("big", "grows"), "large"),
        "notes/journal/": "recorder",
    }
    store = session.snapshots()[0].open_store().path
    assert project.sh("git cat-file --batch-all-objects --batch | grep -ac hush || true", store) == "0"


def test_what_the_hook_may_not_read_is_listed(project):
    need("setpriv", root=True)
    project.sh("mkdir closed; touch closed/f locked open; chmod 0 closed locked")
    session, unprivileged = project.session(), ("setpriv", "--bounding-set=-dac_override,-dac_read_search")
    run(*unprivileged, HOOK, input=json.dumps(session.payload("SessionStart")), env=session.env, check=True)
    assert session.restored() == ({"open": (b"", False)}, {"closed/": "unreadable", "locked": "unreadable"})


def test_an_ignored_file_is_kept_just_while_it_is_tracked(project):
    project.sh("git init -q; mkdir dist; echo dist > .gitignore; touch dist/{a,b} c d; git add -f dist/a c")
    session = project.session().prompt()
    assert set(session.restored()[0]) == {".gitignore", "dist/a", "c", "d"}
    session.call("echo new > dist/a; echo c >> .gitignore; echo d >> .git/info/exclude")
    kept, left_out = session.restored()
    assert (set(kept), kept["dist/a"][0]) == ({".gitignore", "dist/a", "c"}, b"new\n")
    assert set(left_out) == {"dist/b", "d"}
    session.call("git rm -q --cached c; git add -f dist/b")
    assert set(session.restored()[0]) == {".gitignore", "dist/a", "dist/b"}


def test_nested_repositories_and_submodules_are_kept_as_their_files(project):
    project.sh(
        """git init -q ~/lib; (cd ~/lib; echo 1 > lib.c; echo 2 > kept.log; git add .; git commit -qm lib)
        git init -q; git -c protocol.file.allow=always submodule -q add ~/lib sub; echo '*.log' > .gitignore
        git init -q inner; git init -q inner/deeper; echo 3 > inner/deeper/f; git init -q empty"""
    )
    session = project.session().prompt()
    assert session.restored() == (files_in(project.root), {})
    session.call("echo 4 > sub/lib.c; echo 5 > empty/first; rm inner/deeper/f")
    assert session.restored() == (files_in(project.root), {})


def test_a_subfolder_a_worktree_and_an_ignored_folder_each_hold_their_own_files(project):
    project.sh(
        """git init -q; mkdir -p app/src scratch; printf '*.o\nscratch\n' > .gitignore; touch top app/src/{a.c,a.o}
        touch scratch/f; git add .; git commit -qm one; git worktree add -q -b side ../tree"""
    )
    inner = project.session(project.root / "app").prompt()
    inner.call("echo 1 > ../top; echo 2 > b.c")
    kept, left_out = inner.restored()
    assert (set(kept), left_out, inner.snapshots()[0].folder) == ({"src/a.c", "b.c"}, {"src/a.o": "ignored"}, "app")
    tree = project.session(project.folder / "tree").prompt()
    assert (tree.restored()[0], tree.snapshots()[0].branch) == (files_in(project.folder / "tree"), "side")
    apart = project.session(project.root / "scratch").prompt()
    assert (set(apart.restored()[0]), apart.snapshots()[0].head) == ({"f"}, "")


def test_the_snapshot_in_force_is_that_of_the_moment_and_reading_takes_none(project):
    session = project.session().prompt()
    session.call("echo 1 > f")
    with session.calling("Read"):
        pass
    session.call("git init -q; echo 2 > f")
    kinds = types(session.journal)
    assert kinds[1:9] == [
        "snapshot",
        "user_prompt",
        *("snapshot", "tool_call", "snapshot", "tool_result"),
        *kinds[4:7:2],
    ]
    assert [session.restored(seq)[0].get("f") for seq in (4, 8, 12)] == [None, (b"1\n", False), (b"2\n", False)]
    assert project.daemon.events(session.id).count("JournalSnapshot") == 3
    with pytest.raises(BadData, match="no snapshot before"):
        snapshot_at(session.journal, 0)


def test_a_store_that_was_tampered_with_restores_nothing(project):
    session = project.session()
    session.call("echo 1 > f; echo 2 > g")
    one, two = (f"objects/{blob[:2]}/{blob[2:]}" for blob in project.sh("git hash-object f g").split())
    project.sh(f"cp -f {one} {two}", session.snapshots()[0].open_store().path)
    with pytest.raises(BadData, match=r"not those of the snapshot|cannot be read"):
        session.restored()
    assert not [*project.folder.glob("restored*"), *project.folder.glob(".draft*")]


def test_the_home_folder_is_a_gap_and_snapshots_can_be_turned_off(project):
    session = project.session(project.home).prompt()
    with pytest.raises(BadData, match="the project is the home folder"):
        session.restored()
    (project.traces / "rules.json").write_text('{"snapshots": false}')
    assert types(project.session().prompt().journal) == ["run_started", "user_prompt"]
    assert not (project.traces / "snapshots").exists()


def test_a_project_past_the_limits_is_refused_before_a_file_is_read(project, monkeypatch):
    project.sh("echo 1 > a; echo 2 > b")
    store, root = SnapshotStore(project.traces, "0" * 24), str(project.root)
    store.open_for("run")
    for limit in ("SNAPSHOT_BYTES", "SNAPSHOT_FILES"):
        monkeypatch.setattr(limits, limit, 1)
        with pytest.raises(capture.TooLarge, match=f"more than {'1 new' if limit == 'SNAPSHOT_FILES' else '0 GiB'}"):
            capture.SnapshotCapture(store, root, Repository(root), [], lambda: None).take()
    assert not os.listdir(f"{store.path}/objects")


def test_without_git_the_event_is_journaled_and_the_gap_says_why(project, monkeypatch):
    *python, code = taking.worker_command()
    code = code.replace("main()", f"sys.modules['{git.__name__}'].SYSTEM_FOLDERS = (); main()")
    monkeypatch.setattr(taking, "worker_command", lambda: [*python, code])
    project.env["PATH"] = str(project.home)
    session = project.session().prompt()
    assert [one.gap for one in session.snapshots()] == ["git is not installed"]
    assert types(session.journal)[-1] == "user_prompt"


def stalled(project):
    """A session whose first snapshot waits, in git, until someone opens the pipe that this returns."""
    project.sh("echo 1 > f; mkfifo ~/stall; git config --global core.excludesFile ~/stall")
    return project.session(), project.home / "stall"


def worker_of(session):
    def mine(process):
        with open(f"/proc/{process}/cmdline", "rb") as file:
            return session.id.encode() in file.read()

    found = [name for name in os.listdir("/proc") if name.isdigit() and os.path.exists(f"/proc/{name}/exe")]
    (process,) = [name for name in found if os.path.exists(f"/proc/{name}") and mine(name)]
    return int(process)


@pytest.mark.parametrize("killed", [False, True])
def test_a_slow_snapshot_is_a_gap_that_holds_up_neither_the_record_nor_the_next(project, monkeypatch, killed):
    session, pipe = stalled(project)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "SNAPSHOT_WAIT_SECONDS", 0.2)
        session.prompt()
    assert "UserPromptSubmit" in project.daemon.events(session.id)
    assert [one.gap for one in session.snapshots()] == ["it took more than 0.2 s"]
    store = SnapshotStore(project.traces, store_name(str(project.root)))
    if killed:
        wait_for(lambda: store.read("state"))
        os.killpg(worker_of(session), signal.SIGKILL)
        project.sh("touch index.lock; echo damaged > index", store.path)
        pipe.unlink()
    else:
        with open(pipe, "w"):
            pipe.unlink()
        wait_for(lambda: store.pins(session.id))
    session.call("echo 2 > f")
    assert session.restored()[0] == files_in(project.root)
    assert snapshot_at(session.journal).event == "PreToolUse"
    # No call had run, so the gap costs neither a fork from there nor the diff anything.
    assert session.restored(session.snapshots()[0].seq)[0] == {"f": (b"1\n", False)}
    assert "not kept" not in project.command("diff", session.id).stderr


def test_run_waits_for_the_first_snapshot_however_long_it_takes_and_only_once(project):
    _, pipe = stalled(project)
    (runtime := project.home / "claude").write_text("#!/bin/sh\necho started\n")
    runtime.chmod(0o755)
    command = RECORDERD, "run", "--journal", "--no-gateway", "--", runtime
    env = {**os.environ, **project.env, "HIVE_JOURNAL": str(project.traces)}
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=project.root, env=env, text=True, **pipes) as running:
        assert "taking the first snapshot" in running.stderr.readline()
        with open(pipe, "w"):
            pipe.unlink()
        assert running.stdout.readline() == "started\n"
        store = SnapshotStore(project.traces, store_name(str(project.root)))
        assert store.head == tree_id({b"f": TreeEntry("100644", object_id("blob", b"1\n"))})
        running.communicate()
    subprocess.run(command, cwd=project.root, env=env, capture_output=True, check=True)
    assert [len(store.pins(run)) for run in store.runs()] == [1]
    sweep(project.traces)  # no session came of it
    assert not os.path.exists(store.path)


def test_a_runs_data_folder_in_the_project_is_left_out(project):
    project.sh("echo 1 > f")
    start = json.dumps(project.session().payload("SessionStart"))
    command = RECORDERD, "run", "--dir", "data", "--journal", "--no-gateway", "--", HOOK

    run(*command, input=start, cwd=project.root, env={"HOME": project.home}, check=True)

    store = SnapshotStore(project.root / "data/journal", store_name(str(project.root)))
    assert store.head == tree_id({b"f": TreeEntry("100644", object_id("blob", b"1\n"))})


def test_parallel_hooks_of_two_sessions_share_one_store(project):
    sessions = project.session().prompt(), project.session().prompt()

    def report(n):
        (project.root / f"f{n}").write_text(str(n))
        payload = sessions[n % 2].payload("PostToolUse", tool_name="Write", tool_input={}, tool_use_id=str(n))
        project.daemon.hook(payload, env=sessions[n % 2].env)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(report, range(4)))
    for session in sessions:
        counts = [len(session.restored(one.seq)[0]) for one in session.snapshots()]
        assert (len(counts), counts) == (3, sorted(counts))
    assert max(len(session.restored()[0]) for session in sessions) == 4


def test_retention_removes_all_that_only_a_pruned_run_held(project):
    project.sh("for n in {1..120}; do echo shared$n > f$n; done")
    old = project.session().prompt()
    old.call("echo first-only > gone; echo ignored-name > .gitignore; touch ignored-name")
    old.send("SessionEnd")
    project.sh("rm gone .gitignore ignored-name")
    new = project.session().prompt().send("SessionEnd")
    files = files_in(project.root)
    old.call("echo first-only again > f1")
    old.send("SessionEnd")
    os.utime(old.journal, (time.time() - 100,) * 2)
    store = new.snapshots()[0].open_store().path
    count = "git cat-file --batch-all-objects --batch | grep -ac 'first-only\\|ignored-name' || true"
    assert project.sh(count, store) != "0"
    assert command("prune", "-d", project.traces, "--max-runs", 1).exit_code == 0
    assert (project.sh(count, store), new.restored()[0]) == ("0", files)
    assert new.prompt().restored()[0] == files_in(project.root)
    new.send("SessionEnd")
    os.utime(new.journal, (0, 0))
    (project.traces / "rules.json").write_text(json.dumps({"retention": {"days": 1}}))
    project.session(project.home).send("SessionEnd")
    wait_for(lambda: not os.path.exists(store))


def test_max_bytes_counts_each_runs_snapshots_but_not_the_files_of_the_newest(project):
    (project.root / "shared").write_bytes(os.urandom(900_000))
    sessions = []
    for age in (300, 200, 100):
        (project.root / "data").write_bytes(os.urandom(200_000))
        sessions.append(project.session().prompt().send("SessionEnd"))
        os.utime(sessions[-1].journal, (time.time() - age,) * 2)
    for limit, staying in ((500_000, sessions), (300_000, sessions[1:])):
        assert command("prune", "-d", project.traces, "--max-bytes", limit).exit_code == 0
        assert [session for session in sessions if session.journal.exists()] == staying
    stored = sum(path.stat().st_size for path in project.traces.glob("snapshots/*/objects/*/*"))
    assert 1_300_000 < stored < 1_350_000


def test_many_small_objects_are_packed_and_still_restore(project):
    for n in range(3000):  # their number is judged by a sample: those whose id starts so
        if object_id("blob", content := b"%d" % n).startswith("17"):
            (project.root / str(n)).write_bytes(content)
    session = project.session().prompt()
    store = session.snapshots()[0].open_store()
    os.close(store.lock(60))  # the worker packs once it has answered
    assert project.sh("git count-objects", store.path).startswith("0 objects")
    assert session.restored()[0] == files_in(project.root)


def test_work_that_its_hook_has_left_stops_once_the_session_has_ended(project, monkeypatch):
    session, pipe = stalled(project)
    *python, code = taking.worker_command()
    code = code.replace("main()", f"sys.modules['{limits.__name__}'].SNAPSHOT_WAIT_SECONDS = 0; main()")
    monkeypatch.setattr(taking, "worker_command", lambda: [*python, code])
    monkeypatch.setattr(limits, "SNAPSHOT_WAIT_SECONDS", 0)
    session.prompt().send("SessionEnd")
    with open(pipe, "w"):
        pipe.unlink()
    store = SnapshotStore(project.traces, store_name(str(project.root)))
    os.close(store.lock(60))
    assert (store.runs(), store.pins(session.id)) == ([session.id], [])
