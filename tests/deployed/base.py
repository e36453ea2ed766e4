"""What each deployment starts from: a Debian root folder, and wheels to install there without a network."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import ROOT, need
from tests.support.users import SYSTEM_PYTHON

CACHE = Path(os.environ.get("DEPLOYED_CACHE", "/var/cache/recorderd-deployed"))
RELEASED = "8732cfd"
BASE_PACKAGES = "python3", "python3-venv", "ca-certificates"


def output(*argv, **options):
    """What the command prints. It has no time limit, since a download takes what it takes."""
    done = subprocess.run([str(word) for word in argv], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{argv}\n{done.stdout}{done.stderr}"
    return done.stdout


def cached(name, make, *inputs):
    """The folder that `make(folder)` filled, once for these inputs. Copy it before you change it."""
    CACHE.mkdir(parents=True, exist_ok=True)
    path = CACHE / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            partial = Path(tempfile.mkdtemp(prefix=f"{path.name}.partial-", dir=CACHE))
            partial.chmod(0o755)
            make(partial)
            partial.rename(path)
    return path


def debian():
    """The suite of this machine, and the mirror that its apt takes it from."""
    need("apt-get")
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    mirrors = output("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Codename: {suite}", "Label: Debian")
    assert mirrors, "apt knows no mirror of Debian: run apt-get update"
    return suite, mirrors.split()[0]


def base():
    """A minimal Debian of this machine's suite, with python3 and venv."""
    need("debootstrap", "unshare", root=True)
    suite, mirror = debian()

    def make(root):
        # In a mount namespace, so that an interrupted debootstrap leaves nothing mounted in the cache.
        include = f"--include={','.join(BASE_PACKAGES)}"
        output("unshare", "--mount", "debootstrap", "--variant=minbase", include, suite, root, mirror)
        for package in root.glob("var/cache/apt/archives/*.deb"):
            package.unlink()

    return cached("base", make, suite, BASE_PACKAGES)


def released_checkout():
    """The files of the released main."""
    need("git")

    def make(folder):
        archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)

    return cached("released", make, RELEASED)


def copy_checkout(folder):
    """What a clone would hold, were all changes committed."""
    listed = output("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    return folder


def dependencies(checkout=ROOT):
    """The pinned wheels that Debian's python3 needs to build this checkout, and to run it with the image's extras."""
    need(SYSTEM_PYTHON)
    pins = checkout / "constraints.txt"

    def make(folder):
        pip = sys.executable, "-m", "pip", "--python", SYSTEM_PYTHON
        wanted = f"{checkout}[postgres,store]", "hatchling"
        output(*pip, "download", "--prefer-binary", "--constraint", pins, "--dest", folder, *wanted)

    return cached("dependencies", make, debian()[0], pins.read_text())


def wheelhouse(folder, checkout=ROOT):
    """Fills the folder for `pip install --no-index --find-links`. Returns our wheel, newly built from the checkout."""
    shutil.copytree(dependencies(checkout), folder, dirs_exist_ok=True)
    output(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=checkout)
    (wheel,) = folder.glob("recorderd-*.whl")
    return wheel
