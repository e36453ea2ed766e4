"""Coverage-guided fuzzing of the socket's parser: `python -m tests.fuzz.socket_messages -max_total_time=60`.

Needs atheris. Whatever is accepted must give a line that JSON can carry, with the scope check that a checker finds.
"""

import json
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import atheris

with atheris.instrument_imports(include=["recorderd", "recorderd_format"]):
    from recorderd.daemon.ingest.messages import line_fields, read_message
    from recorderd.datadir import record_names
    from recorderd_format.admission import Admission
    from recorderd_format.canonical import canonical, parse
    from recorderd_format.errors import BadData

SCOPE = Admission.parse(b'{"tools": ["R*"], "paths": ["src/**"], "hosts": ["*.example"], "datasets": ["a.?"]}').scope
SEEDS = [
    {"session_id": "s", "lost": 2, "id": "0" * 16, "late": True, "policy": "/p"},
    {
        "session_id": "A/é",
        "desc": {
            "event": "PreToolUse",
            "tool": {"name": "Read", "use_id": "1"},
            "duration_ms": 1.5,
            "bytes": {"input": 1},
        },
        "touched": {"paths": ["src/🎉", "/x"], "hosts": ["a.example", "[::1]"], "datasets": ["a.b"]},
        "partial": False,
    },
]


def one(data):
    try:
        message = read_message(data)
    except BadData:
        return
    if message.ping:
        return
    fields, _ = line_fields(message, SimpleNamespace(scope=SCOPE, root="/p", exclusions=None))
    assert canonical(parse(canonical(fields))) == canonical(fields)
    if "scope" in fields:
        assert fields["scope"]["outside"] == SCOPE.outside(fields["tool"]["name"], fields["scope"]["touched"])
    name = record_names.file_name(record_names.record_session(message.session_id))
    assert name.isascii() and len(name) < 220 and "/" not in name and not name.startswith(".")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_text(json.dumps(seed))
        atheris.Setup([*sys.argv, corpus], one)
        atheris.Fuzz()
