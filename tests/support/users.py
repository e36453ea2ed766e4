"""Running our commands as other users, on Debian's python3, which they can read."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.support import ROOT, need

SYSTEM_PYTHON = Path("/usr/bin/python3")
RECORDER_UID, AGENT_UID, STRANGER_UID = 61001, 61002, 61003
_PACKAGES = [*ROOT.glob("*/recorderd_*"), ROOT / "recorderd"]


def as_user(uid, *groups):
    """Options for `subprocess`."""
    return {"user": uid, "group": uid, "extra_groups": list(groups), "cwd": "/"}


def own_folder(path, uid, mode=0o755):
    path.mkdir(mode=mode)
    os.chown(path, uid, uid)
    return path


def public_install():
    """Yields the `bin` folder of an installation that every user can read: the checkout may be in a private home."""
    need(root=True)
    version = "python{}.{}".format(*sys.version_info)
    if not SYSTEM_PYTHON.exists() or SYSTEM_PYTHON.resolve().name != version:
        pytest.skip(f"needs {SYSTEM_PYTHON} to be {version}, as these tests' own is")
    with tempfile.TemporaryDirectory(prefix="rd-install-") as root:
        os.chmod(root, 0o755)
        subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", root], check=True)
        site, programs = Path(root, "lib", version, "site-packages"), Path(root, "bin")
        libraries = [p for p in Path(sysconfig.get_path("purelib")).iterdir() if p.suffix != ".pth"]
        same_disk = os.stat(libraries[0]).st_dev == site.stat().st_dev
        subprocess.run(
            ["cp", "-al" if same_disk else "-a", *(p for p in libraries if p.name != "recorderd"), site], check=True
        )
        for package in _PACKAGES:
            shutil.copytree(package, site / package.name, ignore=shutil.ignore_patterns("__pycache__"))
        subprocess.run([programs / "python", "-m", "compileall", "-q", *(site / p.name for p in _PACKAGES)], check=True)
        for name, module in (("recorderd", "recorderd.cli.main"), ("recorderd-hook", "recorderd_hook.main")):
            (programs / name).write_text(f"#!{programs}/python\nfrom {module} import main\nmain()\n")
            (programs / name).chmod(0o755)
        yield programs
