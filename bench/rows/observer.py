"""What the observer adds to a build-like job, beside what strace adds on the same calls; and its memory."""

import json
import os
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.harness import RECORDERD, Row
from recorderd_boundary import procfs, syscalls

_FILES = 4800
# It times itself, so that neither watcher's start and end count.
_JOB = """
started=$(date +%s%N)
grep -rl needle src >/dev/null
/usr/bin/python3 -c 'import argparse, asyncio, email.message, http.server, json, logging, unittest'
git status --short; git grep -c needle >/dev/null
for n in $(seq 200); do /bin/true; done
cp -r src copy; rm -r copy
echo $(($(date +%s%N) - started))
"""
# Each access is to another file, so that nothing is gained by leaving out repeats.
_ACCESSES = """
import os, sys
for number in range(int(sys.argv[1])):
    os.close(os.open(f"{number}", os.O_CREAT | os.O_WRONLY))
    os.unlink(f"{number}")
print(os.getppid(), flush=True)
sys.stdin.read()
"""
_LISTS = {"read": ["/usr/**", "/etc/**", "/proc/**", "/sys/**"], "write": ["/dev/**"]}


def _project(folder: Path) -> Path:
    project = folder / "project"
    for number in range(_FILES):
        source = project / f"src/part{number % 60}/file{number}.c"
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text(f"int needle{number};\n" * 40)
    (project / ".claude").mkdir()
    (project / ".claude/hive-admission.json").write_text(json.dumps({"paths": ["**"], "boundary": _LISTS}))
    commit = "git init -q; git add -A; git -c user.name=dev -c user.email=dev@example.test commit -qm first"
    subprocess.run(commit, shell=True, check=True, cwd=project)
    return project


def _observers_mib(project: Path, accesses: int) -> float:
    command = [RECORDERD, "run", "--", "/usr/bin/python3", "-c", _ACCESSES, str(accesses // 2)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=project, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as running:
        status = procfs.read(int(running.stdout.readline()), "status")
        running.communicate()
    return int(procfs.field(status, b"VmHWM")[0]) / 1024


def rows(folder: Path) -> Iterator[Row]:
    project = _project(folder)
    calls = ",".join(f"?{name}" for name in syscalls.ARCHITECTURES[os.uname().machine].numbers)
    strace = ["strace", "-f", "-y", "--seccomp-bpf", "-e", f"trace={calls}", "-o", folder / "trace"]
    environment = {**os.environ, "PATH": "/usr/bin:/bin", "HOME": str(project)}

    def milliseconds(watcher: list[str | Path]) -> float:
        job = subprocess.run(
            [*watcher, "sh", "-ec", _JOB], cwd=project, env=environment, capture_output=True, check=True
        )
        return int(job.stdout) / 1e6

    rounds = [[milliseconds(watcher) for watcher in ([], [RECORDERD, "run", "--"], strace)] for _ in range(5)]
    bare, observed, traced = map(statistics.median, zip(*rounds, strict=True))
    work = f"Time added to a build-like job of {bare:,.0f} ms"
    yield Row(work, observed - bare, "ms", "`strace -f -y --seccomp-bpf`", traced - bare, at_most=0.33)
    after = [_observers_mib(project, accesses) for accesses in (1_000_000, 200_000)]
    yield Row("The observer's peak memory, a million accesses", after[0], "MiB", "200,000", after[1], at_most=1.1)
