"""The commands that read a session, a journal or a data folder, each as a whole process, as their input grows tenfold.

The session is recorded by the real daemon and journaled by the hook's code, with snapshots of a git project.
"""

import json
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from bench.harness import RECORDERD, Row, process, timed
from bench.rows.audit import session
from tests.journal.snapshots.support import Project, Session
from tests.support.console import Console
from tests.support.daemon import Daemon
from tests.support.forger import POLICY
from tests.support.model_apis import model_server
from tests.support.processes import Processes

CALLS = int(os.environ.get("GROWTH_CALLS", 100))  # at first; a multiple of `_TURN`
_TURN = 20  # calls
_SOURCE = Path(json.decoder.__file__).read_text()
_CHAT = """
import gzip, json, os, sys, urllib.request
url, messages = os.environ["OPENAI_BASE_URL"] + "/chat/completions", []
for turn in range(int(sys.argv[1])):
    messages = [*messages[-20:], {"role": "user", "content": f"Question {turn}. " * 50}]
    with urllib.request.urlopen(url, json.dumps({"model": "m", "messages": messages}).encode()) as got:
        text = gzip.decompress(got.read()) if got.headers["Content-Encoding"] == "gzip" else got.read()
    messages.append(json.loads(text)["choices"][0]["message"])
"""

Figures = Iterator[tuple[str, float]]  # work, and its seconds


def _work(agent: Session, transcript: Path, calls: int) -> None:
    """Turns of reads, each with one command that edits a file and commits it, and Claude Code's transcript of them."""

    def row(role: str, content: object) -> None:
        now = datetime.now(UTC).isoformat()
        message = {"id": now, "role": role, "content": content}
        with transcript.open("a") as file:
            print(json.dumps({"type": role, "uuid": now, "timestamp": now, "message": message}), file=file)

    chance = random.Random(calls)
    while agent.calls < calls:
        agent.prompt()
        row("user", "go")
        for step in range(_TURN):
            row("assistant", [{"type": "tool_use"}])
            name, text = f"f{chance.randrange(calls)}.py", _SOURCE[chance.randrange(9000) :][: chance.randrange(4000)]
            if step == _TURN - 1:
                (agent.root / name).write_text(text)
                agent.call(f"echo {agent.calls} >> log; git add -A; git commit -qm {name}")
            else:
                agent.calls += 1
                call = {"tool_name": "Read", "tool_input": {"file_path": name}, "tool_use_id": f"call{agent.calls}"}
                agent.send("PreToolUse", **call).send("PostToolUse", **call, tool_response={"file": {"content": text}})
            row("user", [{"type": "tool_result", "tool_use_id": f"call{agent.calls}", "content": text}])
        agent.send("Stop", last_assistant_message="Done.")


def _seconds(env: dict[str, str], *words: str | Path, status: int = 0) -> float:
    return timed(process([RECORDERD, *words], env=env, status=status))


def _of_a_session(agent: Session, out: Path) -> Figures:
    project, daemon = agent.project, agent.project.daemon
    env = {**project.env, "HIVE_RECORDER_DIR": str(daemon.data), "XDG_DATA_HOME": str(out)}
    content = "--journal", project.traces, "--fingerprint-key", daemon.hook_dir / "fingerprint.key"
    commands: dict[str, tuple[str | Path, ...]] = {
        "`diff`": ("diff", agent.id, *content),
        "`blame`": ("blame", "HEAD", "--repository", agent.root, *content),
        "`show --journal`": ("show", agent.record, *content),
        "`report --journal`": ("report", agent.record, "-o", out / "report.html", *content),
        "`journal trace --record`": ("journal", "trace", agent.journal, "--record", agent.record, *content[2:]),
        "`journal costs`": ("journal", "costs", agent.journal),
        "`journal fork` of a session": ("journal", "fork", agent.journal, "--dir", out / "fork"),
        "`journal resume`, its check": ("journal", "resume", out / "fork"),
        "`admission init --from`": ("admission", "init", "--from", agent.record, "-o", out / "policy.json"),
        "`admission check`": ("admission", "check", out / "policy.json", agent.record),
        "`events`": ("events", agent.id),
    }
    out.mkdir()
    for work, words in commands.items():
        yield work, _seconds(env, *words)


def _of_a_folder(out: Path, sessions: int) -> Figures:
    for number in range(sessions):
        os.utime(session(f"s{number}", 4 + number % 40).save(out / "data/records"), (1, 1))
    (out / "data/keys").mkdir()
    time.sleep(0.05)  # what has only just changed is checked again
    env, records = {"HOME": str(out), "HIVE_RECORDER_DIR": str(out / "data")}, out / "data/records"
    yield "`events` of a folder", _seconds(env, "events", records)
    yield "`export --format parquet`", _seconds(env, "export", records, "--format", "parquet", "-o", out / "tables")
    yield "`ls`, its first run", _seconds(env, "ls", records)
    yield "`ls`, a later one", _seconds(env, "ls", records)
    with Processes() as processes:
        yield "`ui`, until its first list", timed(lambda: Console(processes, records, env=env).view("/"))
    yield "`archive`", _seconds(env, "archive", "--to", out / "archive")


def _of_a_replay(out: Path, calls: int) -> Figures:
    (out / "project").mkdir(parents=True)
    env = {"HOME": str(out), "XDG_STATE_HOME": str(out), "OPENAI_API_KEY": "none"}
    recorderd, chat = ("env", "-C", out / "project", RECORDERD), ("--", sys.executable, "-c", _CHAT, str(calls))
    with model_server([f"Answer {number}." for number in range(calls)]) as server:
        process([*recorderd, "run", "--journal", *chat], env=env | {"OPENAI_BASE_URL": server.options["base_url"]})()
    (journal,) = out.glob("**/journal/*.jsonl")
    yield "`journal replay`", timed(process([*recorderd, "journal", "replay", journal.stem, "--trust", *chat], env=env))


def _grown(measure: Callable[[Path, int], Figures], folder: Path, size: int, of: str) -> Iterator[Row]:
    small = dict(measure(folder / f"{of} {size}", size))
    for work, seconds in measure(folder / f"{of} {10 * size}", 10 * size):
        yield Row(f"{work}, {10 * size:,} {of}", 1000 * seconds, "ms", f"{size:,}", 1000 * small[work], at_most=12)


def rows(folder: Path) -> Iterator[Row]:
    with Processes() as processes:
        project = Project(Daemon(processes, folder, policy=POLICY), folder)
        project.sh("git init -q; echo 0 > log; git add log; git commit -qm first")
        agent = project.session()
        (transcript := project.home / f".claude/projects/p/{agent.id}.jsonl").parent.mkdir(parents=True)

        def after(out: Path, calls: int) -> Figures:
            _work(agent, transcript, calls)
            return _of_a_session(agent, out)

        yield from _grown(after, folder, CALLS, "calls")
    yield from _grown(_of_a_folder, folder, CALLS // 2, "sessions")
    yield from _grown(_of_a_replay, folder, CALLS // 5, "model calls")
