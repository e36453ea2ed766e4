"""What tests and benchmarks share: where things are, and how to call the real commands."""

import os
import pwd
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
PAYLOADS = ROOT / "tests/data/payloads"
RECORDERD = Path(sys.executable).with_name("recorderd")
HOOK = Path(sys.executable).with_name("recorderd-hook")


def need(*programs, root=False, account=False):
    if account and os.geteuid() not in [entry.pw_uid for entry in pwd.getpwall()]:
        pytest.skip("needs a user with an entry in /etc/passwd")
    if root and os.geteuid() != 0:
        pytest.skip("needs root")
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")


def environment(more=None):
    return {**os.environ, **{name: str(value) for name, value in (more or {}).items()}}


def run(*argv, env=None, **options):
    options = {"capture_output": True, "text": True, "timeout": 120, **options}
    return subprocess.run([str(word) for word in argv], env=environment(env), **options)


def recorderd(*args, **options):
    return run(RECORDERD, *args, **options)


def second_checker(*args, **options):
    need("node")
    return run("node", SHARED / "tools/second-checker.mjs", *args, **options)


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result
