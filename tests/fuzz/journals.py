"""Journals and all that reads them, what is redacted on the way in, and what a fork or snapshot reads."""

import hashlib
import json
import tarfile
from contextlib import suppress
from pathlib import Path

from recorderd_format.errors import BadData
from recorderd_journal.fork.sessions.runtimes import TRANSCRIPTS, base
from recorderd_journal.reader import JournalReader, read_events
from recorderd_journal.redaction.redactor import Redactor
from recorderd_journal.replay.recording import read_recording
from recorderd_journal.rules import Redaction
from recorderd_journal.snapshots.history import read_snapshots
from tests.fuzz.checker import output_of
from tests.fuzz.target import as_lines, target
from tests.support import ROOT
from tests.support.secrets import filled, is_left_in, read_cases, strings_of

JOURNAL = Path("traces/s1.jsonl")
TOKEN = filled("ghp_<36>")
COMMANDS = [
    ["journal", "trace", JOURNAL],
    ["journal", "trace", JOURNAL, "--json"],
    ["journal", "trace", JOURNAL, "--materialize", "4"],
    ["journal", "costs", "--trace-dir", JOURNAL.parent],
    ["journal", "stats", "--trace-dir", JOURNAL.parent],
    ["journal", "friction", "--trace-dir", JOURNAL.parent],
]


def released_journal():
    with tarfile.open(ROOT / "tests/data/released-0.1.0/project.tar.gz") as released:
        return released.extractfile("home/dev/project/.hiveloom/traces/run_books.jsonl").read()


def chained(journal):
    """As its owner could, so that the fuzzer gets past the chain."""
    lines, head = [], ""
    for raw in journal.split(b"\n"):
        with suppress(ValueError, TypeError, RecursionError):
            lines.append(json.dumps({**json.loads(raw), "prev": head}, separators=(",", ":")).encode())
            head = hashlib.sha256(lines[-1]).hexdigest()
    return b"".join(line + b"\n" for line in lines)


def keep(journal):
    JOURNAL.parent.mkdir(exist_ok=True)
    JOURNAL.write_bytes(journal)


@target(lambda: [b"".join(released_journal().splitlines(True)[1:5]), chained(released_journal())])
def chains(data):
    """A chain counts as intact only if each line has the hash of the one before."""
    keep(data)
    with suppress(BadData):
        reader = JournalReader(JOURNAL)
        links = [(event.prev, reader.head) for event in reader]
        assert all(isinstance(event, dict) for event in read_events(JOURNAL))
        if reader.chain.ok and reader.chain.chained:
            assert [prev for prev, _ in links] == ["", *(head for _, head in links[:-1])]


@target(lambda: (bytes([mode]) + released_journal() for mode in range(len(COMMANDS))))
def commands(data):
    keep(chained(data[1:]))
    for read in (read_recording, read_snapshots):
        with suppress(BadData):
            read(JOURNAL)
    output_of(*COMMANDS[sum(data[:1]) % len(COMMANDS)], statuses=(0, 3, 4))


def released_session():
    data = "home/dev/.local/state/recorderd"
    with tarfile.open(ROOT / "tests/data/released-0.1.0/recorder.tar.gz") as released:
        Path("closed.jsonl").write_bytes(released.extractfile(f"{data}/records/closed.jsonl").read())
        Path("fingerprint.key").write_bytes(released.extractfile(f"{data}/keys/fingerprint.key").read())
        yield released.extractfile(f"{data}/journal/closed.jsonl").read()


@target(released_session)
def transcripts(data):
    """A hook's journal, shown beside its record."""
    keep(chained(data))
    given = "closed.jsonl", "--journal", JOURNAL, "--fingerprint-key", "fingerprint.key"
    output_of(*(["show", "--full"] if len(data) % 2 else ["report", "-o", "report.html"]), *given, statuses=range(5))


def redaction_cases():
    cases = read_cases(ROOT / "tests/data/redaction/cases.jsonl")
    return [text for case in cases for text in strings_of(case["texts"]) if len(text) < 500][::4]


@target(redaction_cases)
def redaction(data):
    """No text makes it give up, or hides a token on the next line from it."""
    redactor = Redactor(Redaction())
    payload = {"output": f"{data.decode(errors='replace')}\n{TOKEN}\n"}
    redacted = redactor.sweep(redactor.apply(payload))
    assert not redactor.left_out
    assert not is_left_in(TOKEN[4:], redacted["output"])


@target(
    as_lines(
        {"uuid": "u", "sessionId": "old", "timestamp": "2027-01-02T07:30:00Z", "type": kind, "message": message}
        for kind, message in [
            ("user", {"content": "Hi"}),
            ("assistant", {"id": "m"}),
            ("user", {"content": [{"tool_use_id": "t"}]}),
        ]
    ),
    as_lines(
        {"type": "response_item", "payload": payload}
        for payload in [
            {"role": "user", "content": [{"text": "Hi"}]},
            {"id": "old"},
            {"type": "_output", "call_id": "t"},
        ]
    ),
    as_lines([{"$set": {"sessionId": "old"}}, {"type": "user", "content": [{"functionResponse": {"id": "t"}}]}]),
)
def runtime_transcripts(data):
    """A fork may begin at each cut, and its rows can be written and read again."""
    (path := Path("transcript.jsonl")).write_bytes(data)
    rows = base.read_rows(path)
    for runtime in TRANSCRIPTS.values():
        assert all(0 <= cut.kept <= len(rows) for cut in runtime.cuts(rows))
        path.write_bytes(b"".join(base.as_lines(renamed := runtime.renamed(rows, "old", "new"))))
        assert len(base.read_rows(path)) == len(renamed)
