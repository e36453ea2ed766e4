"""The walk-through in docs/researcher/harness-forks.md, typed into a shell."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

from tests.support import ROOT, run
from tests.support.daemon import lines_of, verdict

NEXT = "=== next ==="


def squeezed(text):
    return "\n".join(" ".join(line.split()) for line in text.splitlines())


def test_the_walk_through_does_what_it_says(folder):
    blocks = re.findall("```console\n(.*?)```", (ROOT / "docs/researcher/harness-forks.md").read_text(), re.DOTALL)
    steps = [step.partition("\n") for step in re.split(r"^\$ ", "".join(blocks), flags=re.MULTILINE)[1:]]
    agent = shutil.copytree(ROOT / "examples/agent", folder / "agent", ignore=shutil.ignore_patterns(".hiveloom"))
    script = "".join(f"{command}\necho '{NEXT}'\n" for command, _, _ in steps)
    settings = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "SCRIPTED_MODEL_LOG": folder / "wire"}
    done = run(sys.executable, "scripted_model.py", "bash", "-ec", script, cwd=agent, env=settings)
    assert done.returncode == 0, done.stdout + done.stderr
    for (command, _, shown), printed in zip(steps, done.stdout.split(f"{NEXT}\n")[:-1], strict=True):
        assert re.match(re.escape(squeezed(shown)).replace("…", r"\S+"), squeezed(printed)), (command, printed)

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
