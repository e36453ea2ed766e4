"""Reading and writing journals beside hiveloom, and what the journal costs the hook."""

import json
import random
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from bench.harness import BARE_PYTHON, HOOK, RECORDERD, Command, Row, medians, peak_mib, peers, process
from recorderd import Journal
from recorderd_journal.hashes import RequestHasher
from tests.support.daemon import Daemon
from tests.support.processes import Processes

EVENTS = 100_000

# The same run through either writer. hiveloom's is driven as its own loop drives it; it does not sync.
# `bare` writes the lines that ours wrote, ready-made, with the same syncs.
WRITE = """
import os, sys, time
side, folder, turns, runs = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
system = "You total invoices. " * 100
tools = [{"name": f"t{n}", "description": "A tool. " * 20, "input_schema": {"type": "object"}} for n in range(10)]

def steps():
    for turn in range(turns):
        call = {"type": "tool_use", "id": f"c{turn}", "name": "t1", "input": {"number": f"INV-{turn}"}}
        text = f"Zoë's invoice {turn}: " + "row of the ledger\\n" * 100
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": text}
        yield call, text, [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]

def ours(run_id):
    messages = []
    with Journal("h", trace_dir=folder, run_id=run_id) as journal:
        for call, text, added in steps():
            journal.model_call(system=system, messages=messages, tools=tools)
            journal.model_response("Looking.", usage={"input_tokens": 100})
            journal.tool_call("t1", call["input"], id=call["id"])
            journal.tool_result("t1", text, id=call["id"])
            messages += added

def theirs(run_id):
    messages, writer = [], TraceWriter(folder, run_id, "h", "v")
    writer.emit("run_started", input="")
    for call, text, added in steps():
        writer.emit(
            "model_call", system_hash=writer.emit_context_system(system), tools_hash=writer.emit_context_tools(tools),
            context_head=writer.context_head, messages_hash=payload_hash(messages),
            request_hash=payload_hash({"system": system, "messages": messages, "tools": tools}),
        )
        writer.emit("model_response", text="Looking.", usage={"input_tokens": 100})
        writer.emit("tool_call", name="t1", input=call["input"], id=call["id"])
        writer.emit("tool_result", name="t1", content=text, id=call["id"])
        for message in added:
            writer.emit("context_append", index=len(messages), message=message)
            messages.append(message)
    writer.emit("run_finished", status="success")

def bare(run_id):
    file = os.open(f"{folder}/{run_id}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for line, synced in lines:
        os.write(file, line)
        if synced:
            os.fdatasync(file)
    os.close(file)
    sync_path(folder)

if side != "theirs":
    from recorderd import Journal
    from recorderd_durable.files import sync_path
    ours(sample := f"r{time.time_ns()}")
    synced = [b'"type":"%b"' % kind for kind in (b"run_started", b"model_call", b"run_finished")]
    lines = [(line, any(kind in line for kind in synced)) for line in open(f"{folder}/{sample}.jsonl", "rb")]
else:
    from hiveloom.logging.trace import TraceWriter, payload_hash
    theirs(f"r{time.time_ns()}")
started = time.perf_counter()
for _ in range(runs):
    globals()[side](f"r{time.time_ns()}")
print((time.perf_counter() - started) / runs / turns)
"""


def long_journal(harness: Path) -> int:
    """One conversation that is never compacted, the worst case for memory. Returns the seq of its last call."""
    harness.mkdir()
    (harness / "harness.yaml").write_text("name: long\ndescription: Long.\nsystem_prompt: Total.\n")
    hasher, turns = RequestHasher(), EVENTS // 6
    with Journal("long", trace_dir=harness / ".hiveloom/traces", run_id="long") as journal:
        for turn in range(turns):
            call = {"type": "tool_use", "id": f"c{turn}", "name": "invoice", "input": {"number": f"INV-{turn}"}}
            text = json.dumps({"number": turn, "total": turn * 1.5, "customer": "Zoë" if turn % 9 == 0 else "Al" * 90})
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": text}
            journal.event(
                "model_call", {"turn": turn, "phase": "act", "context_head": 6 * turn, **hasher.hashes("", [])}
            )
            journal.model_response("Looking.", tool_calls=["invoice"], usage={"input_tokens": turn})
            journal.tool_call("invoice", call["input"], id=f"c{turn}")
            journal.tool_result("invoice", text, id=f"c{turn}")
            for message in ({"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}):
                journal.event("context_append", {"message": message})
                hasher.extend([message])
    return 6 * (turns - 1) + 1


def reading(folder: Path) -> Iterator[Row]:
    last_call = long_journal(folder / "long")
    ours: Command = [RECORDERD, "journal", "trace", "long", "--dir", folder / "long", "--json"]
    theirs: Command = ["env", f"HIVELOOM_HOME={folder}/hiveloom", peers() / "hiveloom", "trace", "long", "--json"]
    process([*theirs, "--verify", "--dir", folder / "long"], env={"HIVELOOM_TRUST": "always"})()  # its index, untimed
    for flags in (["--verify"], ["--materialize", str(last_call)]):
        work = f"`journal trace {flags[0]}`, {EVENTS:,} events"
        seconds, peer = medians(process([*ours, *flags]), process([*theirs, *flags]), times=3)
        yield Row(work, 1000 * seconds, "ms", "hiveloom", 1000 * peer, at_most=1 / 7)
        yield Row("Its memory", peak_mib([*ours, *flags]), "MiB", "hiveloom", peak_mib([*theirs, *flags]), at_most=0.25)


def writing(folder: Path) -> Iterator[Row]:
    # In a short run the one sync a turn costs more than all of hiveloom's work.
    for turns, runs, target in ((20, 20, None), (200, 2, 0.5)):
        pythons = {"ours": sys.executable, "bare": sys.executable, "theirs": peers() / "python"}
        commands = [
            [python, "-c", WRITE, side, folder / side, str(turns), str(runs)] for side, python in pythons.items()
        ]
        rounds = [[float(subprocess.check_output(command)) for command in commands] for _ in range(3)]
        seconds, floor, peer = map(statistics.median, zip(*rounds, strict=True))
        work = f"Writer, a turn of a {turns}-turn run, synced and searched for credentials"
        yield Row(work, 1000 * seconds, "ms", "hiveloom's, with neither", 1000 * peer, at_most=target)
        yield Row("The same", 1000 * seconds, "ms", "its bytes and syncs, bare", 1000 * floor)


def hook_event(session: str, number: int, secrets: int = 0, output: str = "a line of output\n" * 50) -> bytes:
    secret = "".join(f" TOKEN={random.Random(number + n).randbytes(12).hex()}" for n in range(secrets))
    call = {"tool_name": "Bash", "tool_input": {"command": f"make{secret}"}, "tool_use_id": f"c{number}"}
    event = {"session_id": session, "cwd": "/project", "hook_event_name": "PostToolUse", **call}
    return json.dumps({**event, "tool_response": {"stdout": output}}).encode() + b"\n"


def hooks(folder: Path) -> Iterator[Row]:
    with Processes() as processes:
        plain = Daemon(processes, folder).hook_env
        env = {**plain, "HIVE_JOURNAL": str(folder / "hooks")}
        for session, count in (("young", 9), ("old", 9_999)):
            events = (hook_event(session, number, secrets=number % 100 == 1) for number in range(count))
            process([HOOK, "--stream"], b"".join(events), env)()
        process([HOOK], hook_event("secretive", 0, secrets=10_000), env)()
        source = "".join(path.read_text() for path in sorted(Path(json.__file__).parents[1].glob("*.py")))[:1_000_000]
        large, large_off = medians(
            process([HOOK], hook_event("large", 0, output=source), env),
            process([HOOK], hook_event("off", 0, output=source), plain),
            times=10,
        )
        young, old, secretive, off, floor = medians(
            process([HOOK], hook_event("young", 0), env),
            process([HOOK], hook_event("old", 0), env),
            process([HOOK], hook_event("secretive", 0), env),
            process([HOOK], hook_event("off", 0), plain),
            process(BARE_PYTHON),
            times=40,
        )
    yield Row("Hook with the journal on, 1 KB event", 1000 * young, "ms", "`python -c pass`", 1000 * floor)
    yield Row("The same", 1000 * young, "ms", "the journal off", 1000 * off)
    yield Row("Its 10,000th event, after 100 secrets", 1000 * old, "ms", "its 10th", 1000 * young, at_most=1.05)
    yield Row("An event after 10,000 secrets", 1000 * secretive, "ms", "its 10th", 1000 * young)
    yield Row("An event of 1 MB of source code", 1000 * large, "ms", "the journal off", 1000 * large_off, at_most=2.1)


def rows(folder: Path) -> Iterator[Row]:
    yield from reading(folder)
    yield from writing(folder)
    yield from hooks(folder)
