"""The walk-through in docs/researcher/harness-forks.md, typed into a shell."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

from tests.support import ROOT, run
from tests.support.daemon import lines_of, verdict
from tests.support.manual import Walkthrough


def test_the_walk_through_does_what_it_says(folder):
    page = Walkthrough("docs/researcher/harness-forks.md")
    agent = shutil.copytree(ROOT / "examples/agent", folder / "agent", ignore=shutil.ignore_patterns(".hiveloom"))
    settings = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "SCRIPTED_MODEL_LOG": folder / "wire"}
    done = run(sys.executable, "scripted_model.py", "bash", "-ec", page.script, cwd=agent, env=settings)
    assert done.returncode == 0, done.stdout + done.stderr
    assert page.check(done.stdout, ellipsis=r"\S+", rest=".*") == {}

    _, _, *requests = (folder / "wire").read_text().splitlines()
    asked = [(json.loads(body)["model"], "credit" in json.loads(body)["system"]) for body in requests]
    haiku = "claude-haiku-4-5"
    assert asked == [(haiku, False), (haiku, True), ("claude-sonnet-5", False), ("claude-opus-5", False)]
    # But for the one thing that was changed, each body is the parent's, byte for byte.
    undone = {re.sub(r"claude-\w+-5\b", haiku, body).replace(" Subtract credit notes.", "") for body in requests}
    assert undone == {requests[0]} and len(json.loads(requests[0])["messages"]) == 5

    records = [folder / "state/recorderd/records" / path.name for path in agent.rglob("run_*.jsonl")]
    assert all(verdict(record).ok for record in records)
    forks = [[line["event"] for line in lines_of(record)].count("JournalFork") for record in records]
    assert sorted(forks) == [0, 1, 1, 1]
