"""Coverage-guided fuzzing of the hook's extraction: `python -m tests.fuzz.hook -max_total_time=60`.

Needs atheris. Whatever the payload, command, URL, pattern or patch, the daemon must accept the description.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["recorderd_hook"]):
    from recorderd_hook import describe, lenient_json, payload  # noqa: F401
    from recorderd_hook.touched import commands, idna, paths  # noqa: F401
    from recorderd_hook.touched.programs import containers, remote, sockets, web  # noqa: F401

from recorderd_format.fingerprint import Fingerprinter
from recorderd_hook.touched import Collector, collect
from tests.hook.support import KEY, accepted, call
from tests.hook.touched import test_hosts

FIELDS = [
    ("Bash", "command"),
    ("WebFetch", "url"),
    ("web_fetch", "prompt"),
    ("Read", "file_path"),
    ("Glob", "pattern"),
    ("apply_patch", "command"),
]
SEEDS = [
    *(
        b"\0" + row.partition("=>")[0].strip().replace("⏎", "\n").encode()
        for table in ("test_hosts.py", "everyday_commands.txt")
        for row in Path(test_hosts.__file__).with_name(table).read_text().split("\n")
        if "=>" in row
    ),
    "\1https://u:p@bücher.example:1/?x".encode(),
    b"\2see postgres://a,[::1]/?host=b and file:///a%20b",
    b"\3~/a/../b?c=d",
    b"\4{/a,../{b,c}}/**/*",
    b"\5*** Add File: a\n+b",
    b'\6{"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "T", "tool_input": {"hosts": ["a", [1e9]]},',
]


def one(data):
    if not data:
        return
    if data[0] < len(FIELDS):
        tool, field = FIELDS[data[0]]
        given = {field: data[1:].decode(errors="surrogateescape")}
        collect({"tool_name": tool, "tool_input": given}, "/p", Collector())  # `describe` would hide what it raises
        call(tool, given)
    else:
        event, partial = payload.parse(data[1:])
        if event is not None:
            accepted(describe.describe(event, Fingerprinter(KEY), "/p", partial=partial))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, "-timeout=5", corpus], one)
        atheris.Fuzz()
