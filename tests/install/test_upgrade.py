"""An installed hook that runs while pip replaces its files."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from recorderd.install.runtimes.starter import starter_code
from recorderd_format import limits
from tests.support import ROOT, wait_for

PYTHON = sys._base_executable  # the one of the tests would find the checkout in place of what is removed
CALL = {
    "session_id": "s",
    "hook_event_name": "PreToolUse",
    "tool_name": "Bash",
    "tool_input": {"command": "curl https://a.test"},
}


class Installation:
    def __init__(self, folder):
        self.folder, self.site, self.script = folder, folder / "site", folder / "bin/recorderd-hook"
        self.script.parent.mkdir()
        self.install()

    def install(self):
        """In pip's order: the packages, and then the script."""
        for part in ("hook", "format", "durable", "journal"):
            shutil.copytree(ROOT / part / f"recorderd_{part}", self.site / f"recorderd_{part}", dirs_exist_ok=True)
        self.script.touch()

    def remove(self):
        shutil.rmtree(self.site)
        self.script.unlink()

    def remove_after(self, module):
        """The files go at the moment when the hook has loaded this one."""
        with (self.site / "recorderd_hook" / module).open("a") as file:
            file.write(f"import os, shutil; shutil.rmtree({str(self.site)!r}); os.remove({str(self.script)!r})\n")

    def start_hook(self, *arguments):
        code = starter_code(sys.version_info[:2], str(self.site), [str(self.site)])
        (payload := self.folder / "payload").write_text(json.dumps(CALL))
        with payload.open() as given:
            command = [PYTHON, "-I", "-S", "-c", code, self.script, *arguments]
            return subprocess.Popen(command, stdin=given, stderr=subprocess.PIPE, text=True)


@pytest.fixture
def installation(folder):
    return Installation(folder)


def finish_the_upgrade(installation, hook):
    wait_for(lambda: not installation.script.exists())
    with pytest.raises(subprocess.TimeoutExpired):
        hook.wait(0.4)
    installation.install()
    assert hook.communicate()[1] == ""


def assert_recorded_whole(daemon):
    (line,) = (line for line in daemon.record("s").read_text().splitlines() if '"PreToolUse"' in line)
    assert "a.test" in line and "partial" not in line


def test_a_hook_that_starts_among_half_written_files_waits_for_the_rest(installation, daemon):
    installation.script.unlink()
    (installation.site / "recorderd_hook/main.py").write_text("")
    finish_the_upgrade(installation, installation.start_hook(f"--socket={daemon.socket}"))
    assert_recorded_whole(daemon)


@pytest.mark.parametrize("module", ["__init__.py", "settings.py", "touched/collector.py"])
def test_a_hook_whose_files_go_while_it_runs_still_records_and_journals_its_event(installation, daemon, folder, module):
    installation.remove_after(module)
    finish_the_upgrade(installation, installation.start_hook(f"--socket={daemon.socket}", f"--journal={folder}/j"))
    assert_recorded_whole(daemon)
    (journal,) = folder.glob("j/*.jsonl")
    assert journal.read_text().count("curl https://a.test") == 1


def test_a_hook_that_has_not_begun_its_work_drops_the_old_code_that_it_has_loaded(installation, daemon):
    (installation.site / "recorderd_hook/__init__.py").write_text("")  # the new modules cannot work with this one
    installation.remove_after("__init__.py")
    finish_the_upgrade(installation, installation.start_hook(f"--socket={daemon.socket}"))
    assert_recorded_whole(daemon)


@pytest.mark.parametrize("age", [limits.HOOK_UPGRADE_SECONDS - 1, 3600, -3600], ids=["just", "long ago", "clock"])
def test_a_hook_that_was_removed_for_good_gives_up_and_does_not_block_the_tool(installation, age):
    installation.remove()
    os.utime(installation.script.parent, (time.time() - age,) * 2)
    hook = installation.start_hook()
    assert "No module named 'recorderd_hook'" in hook.communicate(timeout=30)[1]
    assert hook.returncode == 1


def test_a_module_that_no_upgrade_brings_back_ends_the_hook(installation):
    (installation.site / "recorderd_hook/reporter.py").unlink()
    assert "No module named 'recorderd_hook.reporter'" in installation.start_hook().communicate(timeout=30)[1]
