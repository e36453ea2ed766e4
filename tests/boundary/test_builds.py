"""Real builds, observed beside strace and not at all."""

import os
import re
import shutil

import pytest

from tests.support import builds, need, run
from tests.support.observed import Watcher

_OPENED = re.compile(r"(?:open|openat|openat2|creat)\((.*)\) = \d+<(/[^>]*)>")
_CHANGED = re.compile(r"(?:mkdir|unlink|rmdir|rename|link|symlink|f?chmod|f?chown|truncate|utime|mknod)\w*\((.*)\) = 0")
_PLACE = re.compile(r'(?:<(/[^>]*)>(?:\(deleted\))?, )?"([^"]+)"|<(/[^>]*)>')


@pytest.fixture(params=["root", "ordinary"])
def watcher(request, folder):
    need("strace", *builds.PROGRAMS)
    return Watcher(folder, request.getfixturevalue("public_bin") if request.param == "ordinary" else None)


def fresh(watcher, name, **options):
    shutil.rmtree(watcher.project)
    watcher.project.mkdir()
    command = builds.lay_out(name, watcher.project, **options)
    for path in (watcher.project, *watcher.project.rglob("*")):
        os.chown(path, watcher.folder.stat().st_uid, -1)
    return ["env", "-i", "PATH=/usr/local/bin:/usr/bin:/bin", f"HOME={watcher.folder}", *command]


def traced(line, project):
    """What a successful call did, from a line of `strace -y`."""
    if (found := _OPENED.match(line)) and "O_PATH" not in found[1]:
        writes = re.search("O_WRONLY|O_RDWR|O_TRUNC", found[1]) or line.startswith("creat")
        yield "write" if writes else "read", found[2]
    elif line.startswith("execve") and line.endswith("= 0"):
        yield "exec", os.path.realpath(project / line.split('"')[1])
    elif found := _CHANGED.match(line):
        for folder, name, itself in _PLACE.findall(found[1])[line.startswith("symlink") :]:
            parent, last = os.path.split(os.path.normpath(itself or os.path.join(folder or project, name)))
            yield "write", os.path.join(os.path.realpath(parent), last)


def without_ids(path):
    return re.sub(r"^/proc/\d+", "/proc/self", path)


@pytest.mark.parametrize("name", builds.PROJECTS)
def test_no_access_that_strace_saw_succeed_is_missed(watcher, name):
    """Both watch the same run, so that temporary names are the same."""
    trace = watcher.folder / "trace"
    strace = ["strace", "-ff", "-y", "-z", "-s0", "-e", "trace=%file,fchmod,fchown", "-o", trace]
    seen = watcher.run(*strace, *fresh(watcher, name))
    ours = {(each.kind, without_ids(os.path.normpath(watcher.project / each.path))) for each in seen}
    lines = [line for file in watcher.folder.glob("trace.*") for line in file.read_text().splitlines()]
    theirs = {(kind, without_ids(path)) for line in lines for kind, path in traced(line, watcher.project)}
    assert min(sum(kind == wanted for kind, _ in theirs) for wanted in ("read", "write")) > 40
    assert (theirs - ours, watcher.unseen()) == (set(), set())


@pytest.mark.parametrize("name", builds.PROJECTS)
def test_a_build_gives_the_same_observed_and_not_and_when_the_observer_is_killed_halfway(watcher, name):
    bare = run(*fresh(watcher, name), **watcher.options)
    assert bare.returncode == 0, bare.stderr
    watcher.run(*fresh(watcher, name))
    assert (watcher.done.stdout, watcher.batches()[-1].last) == (bare.stdout, True)
    watcher.run(*fresh(watcher, name, halfway="kill -9 $PPID"))
    assert (watcher.done.stdout, watcher.batches()[-1].last) == (bare.stdout, False)
