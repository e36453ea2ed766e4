"""What a deployment of the sample agent must leave behind."""

import json
import re

from recorderd_format import names
from tests.support import ROOT, recorderd
from tests.support.daemon import lines_of
from tests.support.relays import QUESTION

ADMISSION = ROOT / "deploy/admission.json"
WITNESS_URL = "http://127.0.0.1:8787/v1/witness"
# An agent's command: the sample agent, and a call to the model whose answer it prints.
ASKING_AGENT = [
    "python",
    "-c",
    "import os, subprocess, sys, urllib.request as u; subprocess.run('sample-agent', check=True); "
    "print(u.urlopen(os.environ['ANTHROPIC_BASE_URL'] + '/v1/messages', sys.argv[1].encode()).read().decode(), end='')",
    json.dumps(QUESTION),
]


def witness_key(log):
    found = re.search(r"\bkey +([\w-]{43})$", log, re.MULTILINE)
    return found and found[1]


def records_of(folder, prefix="sample-"):
    return sorted(path for path in folder.glob(f"{prefix}*.jsonl") if len(path.suffixes) == 1)


def assert_strictly_good(record, key_json, witness, authority):
    events = [line["event"] for line in lines_of(record)]
    assert [event for event in events if event.endswith(("SessionStart", "ToolUse"))] == [
        "SessionStart",
        "PreToolUse",
        "PostToolUse",
    ]
    pins = "--key", key_json, f"--witness-key={witness}", "--ca-file", authority.root_pem, "--admission", ADMISSION
    checked = recorderd("verify", "--strict", *pins, "--ask-witness", WITNESS_URL, record)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "another user" in checked.stdout


def assert_relayed(records, journals, runs=1):
    """Each run's one model call is in its boundary record, and its answer in a journal."""
    boundaries = records_of(records, names.BOUNDARY_PREFIX)
    assert [[line["event"] for line in lines_of(path)].count(names.MODEL_CALL) for path in boundaries] == [1] * runs
    assert not [path for path in boundaries if names.UNSEEN in path.read_text()]
    assert sum("Hello" in path.read_text() for path in journals.rglob("*.jsonl")) == runs
