"""What a crash or an agent leaves in an honest data folder does not fail its check."""

import gzip
import json
import sys
from pathlib import Path

from tests.support import recorderd
from tests.support.attested import Attested
from tests.support.daemon import Daemon, message
from tests.support.forger import Forger

_KILLED_BEFORE_NAMING = """
import os
link = os.link
os.link = lambda draft, path: os._exit(9) if str(path).endswith(".jsonl") else link(draft, path)
from recorderd.cli.main import main
main()
"""


def test_the_draft_of_a_killed_daemon_is_named_and_stands_for_no_record(processes, folder):
    parties = Attested(processes, folder)
    daemon = Daemon(processes, folder, env=parties.env, start=False)
    usual, daemon.command = daemon.command, [sys.executable, "-c", _KILLED_BEFORE_NAMING, "serve"]
    daemon.start()
    with daemon.connect() as wire:
        wire.send(message("SessionStart"))
        assert daemon.process.wait(60) == 9
    daemon.command = usual
    daemon.start()
    daemon.send("SessionEnd")
    daemon.stop()

    [draft] = daemon.records.glob(".draft-*")
    done = parties.strict(daemon.data, key=daemon.key_json)
    assert done.returncode == 0 and draft.name in done.stdout, done.stdout
    daemon.record().replace(draft)
    hidden = parties.strict(daemon.data, key=daemon.key_json)
    assert hidden.returncode == 1 and "1 missing" in hidden.stdout


def test_what_an_agent_puts_in_its_hook_folder_is_neither_checked_nor_exported(processes, folder, cli):
    daemon = Daemon(processes, folder)
    daemon.send("SessionEnd")
    opened = recorderd("sandbox", "open", "job", "--dir", daemon.data, "--json", check=True)
    hook_dir = Path(json.loads(opened.stdout)["hook_dir"])
    (hook_dir / "notes.gz").write_bytes(gzip.compress(b"notes"))
    Forger("planted").work().save(hook_dir)

    assert cli("verify", daemon.data, "--key", daemon.key_json).exit_code == 0
    assert cli("export", daemon.data, "-o", folder / "handover").exit_code == 0
    assert [path.name for path in (folder / "handover").glob("*.jsonl")] == ["s.jsonl"]
