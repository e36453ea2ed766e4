import json
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from recorderd.cli.main import COMMANDS
from tests.support import ROOT, recorderd, run
from tests.support.console import Console
from tests.support.forger import Forger


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    built = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", built], cwd=ROOT, check=True)
    return next(built.iterdir())


def install(wheel, where):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", where], check=True)
    pip = sys.executable, "-m", "pip", "--python", where / "bin/python"
    subprocess.run([*pip, "install", "--quiet", "--no-deps", "--no-index", wheel], check=True)
    return where / "bin"


def test_the_hook_works_from_the_wheel_without_any_dependency(wheel, folder, daemon):
    hook = install(wheel, folder / "bare") / "recorderd-hook"
    call = {"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "ssh a"}}
    done = run(hook, "--journal", folder / "journal", input=json.dumps(call), env=daemon.hook_env, cwd="/")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert daemon.events() == ["RecorderKey", "PreToolUse"]
    assert "only `recorderd-hook` works" in run(hook.with_name("recorderd"), "ls", cwd="/").stderr


def test_the_demo_and_the_console_work_from_the_wheel_outside_the_checkout(wheel, folder, processes):
    programs = install(wheel, folder / "full")
    # The libraries are borrowed, since tests reach no registry. A path in a .pth file brings no further .pth with it.
    (site,) = programs.parent.glob("lib/*/site-packages")
    Path(site, "libraries.pth").write_text(sysconfig.get_path("purelib"))
    assert run(programs / "python", "-c", "import recorderd; print(recorderd.__file__)", cwd="/").stdout.startswith(
        str(site)
    )
    done = run(programs / "recorderd", "demo", cwd="/")
    assert done.returncode == 0, done.stdout + done.stderr
    console = Console(
        processes, Forger().work().save(folder / "records").parent, program=programs / "recorderd", cwd="/"
    )
    assert console.view("/sessions/s1").status == 200
    assert {console.request(name).status for name in re.findall('"(/static/.*?)"', console.request("/").text)} == {200}


@pytest.mark.parametrize("command", [name for section in COMMANDS.values() for name in section])
def test_each_command_has_help_and_refuses_an_unknown_flag(command):
    assert recorderd(command, "--help").stdout.startswith(f"Usage: recorderd {command}")
    assert recorderd(command, "--no-such-flag").returncode == 2
