"""What a real runtime does only at a terminal."""

import json
import sys

from tests.install.sessions import prompt, records
from tests.support.machine import HERE, PROJECT


def test_the_call_that_titles_a_codex_session_is_in_its_journal_and_begins_no_second_record(machine):
    config = machine.home / ".codex/config.toml"
    config.write_text(config.read_text() + f'[projects."{PROJECT}"]\ntrust_level = "trusted"\n')
    dialogue = [
        ["Use existing model", "\x1b[B", "\r"],
        ["Ask Codex", "", prompt("one"), "\r"],
        ["Finished", "", "/quit", "\r"],
    ]
    session = "recorderd", "run", "--journal", "--", "codex", "--sandbox", "danger-full-access"

    done = machine.run(
        sys.executable, HERE / "typist.py", json.dumps(dialogue), *session, scripts={"one": ["Finished"] * 2}
    )

    assert any("thread_title" in str(call["headers"]) for call in done.received)
    [record] = records(machine.data)
    [journal] = [path for path in machine.data.rglob("*.jsonl") if b'"model_call"' in path.read_bytes()]
    assert journal.name == record.name and journal.read_bytes().count(b'"phase":"auxiliary"') >= 1
