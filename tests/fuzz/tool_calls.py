"""What the hook reads: a runtime's payload, the paths and hosts in a call, and Claude Code's transcript."""

import json
from pathlib import Path

from recorderd.daemon.ingest.messages import read_message
from recorderd_format.canonical import canonical
from recorderd_format.fingerprint import Fingerprinter
from recorderd_hook import describe, lenient_json, payload
from recorderd_hook.runtimes.transcript import RuntimeTranscript
from recorderd_hook.touched import Collector, collect
from tests.fuzz.target import as_lines, as_text, target
from tests.hook.support import KEY, accepted, call
from tests.hook.test_transcript import answer, totals, turn
from tests.support import PAYLOADS, ROOT
from tests.support.daemon import message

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
        for row in (ROOT / "tests/hook/touched" / table).read_text().split("\n")
        if "=>" in row
    ),
    "\1https://u:p@bücher.example:1/?x".encode(),
    b"\2see postgres://a,[::1]/?host=b and file:///a%20b",
    b"\3~/a/../b?c=d",
    b"\4{/a,../{b,c}}/**/*",
    b"\5*** Add File: a\n+b",
]


@target(*SEEDS)
def paths_and_hosts(data):
    """Whatever the command, URL, pattern or patch, the daemon accepts the description."""
    tool, field = FIELDS[sum(data[:1]) % len(FIELDS)]
    given = {field: as_text(data[1:])}
    collect({"tool_name": tool, "tool_input": given}, "/p", Collector())  # `describe` would hide what it raises
    call(tool, given)


def real_payloads():
    for name in ("claude-code-full", "codex-session", "gemini-session"):
        yield from (line for line in (PAYLOADS / f"{name}.jsonl").read_bytes().splitlines() if len(line) < 2000)


@target(
    real_payloads,
    {"a": 1.5},
    {"a": 1e308},
    '{"session_id": "s", "hook_event_name": "PreToolUse", "tool_input": {"hosts": ["a", [1e9]]},',
)
def payloads(data):
    """The daemon accepts whatever is read, and the lenient reader makes up no field of a payload that is cut off."""
    event, partial = payload.parse(data)
    if event is None:
        return
    accepted(describe.describe(event, Fingerprinter(KEY), "/p", partial=partial))
    try:
        text = json.dumps(event, allow_nan=False)
    except (ValueError, RecursionError):
        return
    assert lenient_json.parse_fields(text) == (event or None, False)
    for end in (sum(data) % len(text), -2, -4):
        fields, partial = lenient_json.parse_fields(text[:end])
        assert not fields or (partial and fields.items() <= event.items())


def transcript_rows():
    rows = answer("m1"), answer("m1", 9), answer("m2", model="small")
    yield as_lines([{"type": "user"}, *(row | {"timestamp": "9999"} for row in rows), totals(big=20, small=5)])
    rows = *turn("mine", "m1"), *turn("theirs", "m2", "m1"), *turn("mine", "m3", "m1")
    yield as_lines([*(row | {"timestamp": "9999"} for row in rows), totals(big=20)])


@target(transcript_rows)
def token_counts(data):
    """They are the same whether one hook reads all rows or two share them, and the daemon accepts them."""

    def usage(*parts):
        (path := Path("transcript.jsonl")).write_bytes(b"")
        for name, part in (("SessionStart", b""), *(("PostToolUse", part) for part in parts)):
            with path.open("ab") as file:
                file.write(part)
            event = {"session_id": "s", "hook_event_name": name, "source": "startup", "transcript_path": str(path)}
            transcript = RuntimeTranscript(event | {"prompt_id": "mine"}, "hook")
            found, _ = transcript.usage(), transcript.ends_in_api_error()
            transcript.save()
        return found

    assert (whole := usage(data)) == usage(data[: len(data) // 2], data[len(data) // 2 :])
    assert not whole or read_message(canonical(message("Stop", usage=whole))).usage == whole
