"""A folder shown at another's path."""

import os
import subprocess

import pytest

from recorderd.run.mounting import why_not_shown
from tests.support.users import AGENT_UID, as_user

PROGRAM = """
import os, sys
from pathlib import Path
from recorderd.run.mounting import show_at, why_not_shown
copy, original = map(Path, sys.argv[1:])
assert not (why := why_not_shown(copy, original)), why
show_at(copy, original, [original / "journal", copy])
os.system(f"echo new > {original}/file; echo new > {original}/journal/file; id -u")
print(next(line for line in open("/proc/self/status") if line.startswith("CapEff")).split()[1].strip("0") != "")
"""


@pytest.mark.parametrize("uid", [0, AGENT_UID])
def test_a_write_by_the_originals_path_goes_to_the_copy_as_the_same_user(folder, public_bin, uid):
    folder.chmod(0o755)
    for name in ("copy", "original", "original/journal"):
        (folder / name).mkdir()
        os.chown(folder / name, uid, uid)
    command = [public_bin / "python", "-c", PROGRAM, folder / "copy", folder / "original"]
    done = subprocess.run(
        command, **as_user(uid), env={"HOME": "/nowhere"}, capture_output=True, text=True, check=False
    )
    assert (done.stdout.split(), done.stderr) == ([str(uid), str(uid == 0)], "")
    assert sorted(str(path.relative_to(folder)) for path in folder.rglob("file")) == [
        "copy/file",
        "original/journal/file",
    ]


def test_a_folder_that_is_gone_cannot_be_covered(folder):
    assert why_not_shown(folder, folder / "gone") == f"{folder}/gone is gone"
