"""`sandbox close`, when the agent has written a journal in its hook folder."""

import json
import os
from pathlib import Path

import pytest

from recorderd.control import Control
from recorderd_format import limits
from tests.support import HOOK, need, recorderd, run
from tests.support.daemon import Daemon
from tests.support.users import AGENT_UID, RECORDER_UID, as_user, own_folder

PROMPT = json.dumps({"session_id": "s", "hook_event_name": "UserPromptSubmit", "prompt": "mend the tax bug"})


def journal_in(sandbox, where="journal", hook=HOOK, **options):
    journal = Path(sandbox["hook_dir"], where)
    arguments = "--socket", sandbox["socket"], "--hook-dir", sandbox["hook_dir"], "--journal", journal
    run(hook, *arguments, input=PROMPT, **options)
    return journal


@pytest.mark.parametrize("where", [".", "a/journal"])
def test_a_journal_is_kept_for_the_owner_and_close_says_where(daemon, where):
    sandbox = Control(daemon.control).open("a")
    journal_in(sandbox, where)
    said = recorderd("sandbox", "close", "a", "--control", daemon.control).stdout
    kept = Path(said.splitlines()[-1].removeprefix("journal "))
    assert kept.is_relative_to(daemon.data)
    assert "mend the tax bug" in (kept / where / "s.jsonl").read_text()
    assert not (kept / "fingerprint.key").exists()
    assert not os.path.exists(sandbox["hook_dir"])


def test_links_and_pipes_are_neither_followed_nor_kept(daemon):
    control = Control(daemon.control)
    journal = journal_in(control.open("a"))
    before = {path.name for path in journal.iterdir() if path.is_file()}
    (journal / "keys").symlink_to(daemon.data / "keys")
    (journal / "key.jsonl").symlink_to(daemon.key_json)
    os.link(daemon.key_json, journal / "second.jsonl")
    os.mkfifo(journal / "pipe.jsonl")
    assert set(os.listdir(Path(control.close("a")["journal"], "journal"))) == before
    assert daemon.key_json.exists()


@pytest.mark.parametrize("cause", ["larger than", "folders deep"])
def test_a_journal_past_the_limits_stays_where_it_is_with_the_agent_shut_out(daemon, cause):
    control = Control(daemon.control)
    sandbox = control.open("a", max_bytes=limits.MIB)
    journal = journal_in(sandbox)
    if cause == "larger than":
        os.truncate(journal / "s.jsonl", 1 << 40)
    else:
        journal.joinpath(*"d" * 40).mkdir(parents=True)
    closed = control.close("a")
    assert closed["journal"] == sandbox["hook_dir"]
    assert cause in closed["warnings"][0]
    assert (journal / "s.jsonl").exists()
    assert os.stat(sandbox["hook_dir"]).st_mode & 0o077 == 0
    assert not list(daemon.data.glob("sandbox-journals/**/*.jsonl"))


def test_a_journal_that_only_the_agents_user_may_read_stays_and_close_says_where(processes, folder, public_bin):
    need(root=True)
    daemon = Daemon(processes, own_folder(folder / "recorder", RECORDER_UID), start=False)
    daemon.command[0] = public_bin / "recorderd"
    daemon.start(**as_user(RECORDER_UID))
    control = Control(daemon.control)
    idle, sandbox = (control.open(name, uid=AGENT_UID) for name in ("idle", "a"))
    journal = journal_in(sandbox, hook=public_bin / "recorderd-hook", **as_user(AGENT_UID))
    arguments = "--socket", idle["socket"], "--hook-dir", idle["hook_dir"]
    run(public_bin / "recorderd-hook", *arguments, input=PROMPT, **as_user(AGENT_UID))

    started = json.dumps({"session_id": "s", "hook_event_name": "SessionStart", "cwd": "/work"})
    run(public_bin / "recorderd-hook", *arguments, "--runtime", "codex", input=started, **as_user(AGENT_UID))
    assert list(Path(idle["hook_dir"]).glob("sessions/*/project"))

    assert control.close("idle")["journal"] is None and not Path(idle["hook_dir"]).exists()
    closed = control.close("a")
    assert closed["journal"] == sandbox["hook_dir"]
    assert "may not read" in closed["warnings"][0]
    assert "mend the tax bug" in (journal / "s.jsonl").read_text()
