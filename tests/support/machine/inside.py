"""Process 1 of a `Machine`: make the namespaces private, serve the scripted model, and run what stdin asks for."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import model


def mount(*arguments, **options):
    subprocess.run(["mount", "-n", *arguments], check=True, **options)


def make_private(home, keep):
    links = [line.split(":")[0].strip() for line in Path("/proc/net/dev").read_text().splitlines()[2:]]
    if os.getpid() != 1 or links != ["lo"]:
        sys.exit(f"refusing to run: not a loopback-only namespace ({links})")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    binds = [
        (os.open(source, os.O_PATH), target) for source, target in [*zip(keep, keep, strict=True), (home, "/home/dev")]
    ]
    for private in ("/tmp", "/run", "/home"):
        mount("-t", "tmpfs", "tmpfs", private)
    for descriptor, target in binds:
        os.makedirs(target, exist_ok=True)
        mount("--no-canonicalize", "--bind", f"/proc/self/fd/{descriptor}", target, pass_fds=[descriptor])
    os.makedirs("/run/etc/upper")
    os.makedirs("/run/etc/work")
    mount("-t", "overlay", "overlay", "-o", "lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work", "/etc")


def main():
    make_private(sys.argv[1], sys.argv[2:])
    server = model.serve({})
    print(json.dumps(server.url), flush=True)
    for line in sys.stdin:
        asked = json.loads(line)
        server.scripts.update(asked.pop("scripts"))
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            done = subprocess.run(**asked, stdin=subprocess.DEVNULL, stdout=out, stderr=err, timeout=200)
            out.seek(0)
            err.seek(0)
            print(json.dumps([done.returncode, out.read(), err.read(), server.received]), flush=True)
        server.received.clear()


if __name__ == "__main__":
    main()
