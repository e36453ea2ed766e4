import json

import pytest

from recorderd.audit import Demands, check_record
from recorderd.audit.transcript.transcript import Transcript, find_journal
from tests.support.daemon import Daemon


class Hooked:
    """Sessions as the real hook and daemon record and journal them."""

    def __init__(self, processes, folder):
        self.daemon, self.traces = Daemon(processes, folder), folder / "traces"
        self.traces.mkdir()
        self.daemon.hook_env["HIVE_JOURNAL"] = str(self.traces)
        self.key_file, self.record, self.journal = (
            self.daemon.hook_dir / "fingerprint.key",
            self.daemon.record(),
            self.traces / "s.jsonl",
        )
        self.flags = "--journal", self.traces, "--fingerprint-key", self.key_file

    def send(self, *events, session="s"):
        lines = (json.dumps({"session_id": session, "cwd": "/project", **event}) + "\n" for event in events)
        self.daemon.hook("".join(lines).encode(), "--stream")

    def transcript(self, record=None, journal=True):
        steps = []
        verdict = check_record(record or self.record, Demands(), on_step=steps.append)
        return Transcript(verdict, steps, find_journal(verdict, self.traces, self.key_file) if journal else None)


@pytest.fixture
def hooked(processes, folder):
    return Hooked(processes, folder)
