"""Writes the archives in this folder with the programs of recorderd 0.1.0. README.md says how to run it."""

import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.released.host import (
    ARCHIVES,
    DATA,
    DATABASE,
    FIRST_KEY,
    HOME,
    INSTALLS,
    JOURNALED,
    JOURNALS,
    POLICY,
    PROJECT,
    SOCKET,
    WITNESSES,
    Host,
    in_sandbox,
    prompt,
    read,
    settings_file,
)
from tests.support import ROOT

RELEASED = Path(sys.argv[1]).resolve()

HARNESS = """\
name: books
model: {provider: local, id: small}
models: [small, large]
system_prompt: You keep the books.
files: [agent.py]
"""
AGENT = """\
import os, sys
from pathlib import Path
import recorderd

tools = [{"name": "ledger", "input_schema": {"type": "object"}}]
if resumed := "HIVE_FORK" in os.environ:
    fork = recorderd.resume()
    journal, messages, model = fork.start_journal(run_id=sys.argv[1]), fork.messages, fork.model
else:
    messages, model = [{"role": "user", "content": "What does Zoë owe?"}], "small"
    rules = recorderd.Redaction(keys=["email"])
    journal = recorderd.Journal(Path.cwd(), input=messages[0]["content"], run_id=sys.argv[1], redact=rules)

with recorderd.Session(journal=journal) as session:
    if not resumed:
        journal.model_call(system="You keep the books.", messages=messages, tools=tools, model=model)
        journal.model_response("", usage={"input_tokens": 80, "output_tokens": 4}, cost_usd=0.25)
        with session.tool("ledger", {"email": "zoe@example.com"}, id="call_1") as call:
            call.result = "invoice 150\\n" * 2000 + "credit 60\\n"
        use = {"type": "tool_use", "id": "call_1", "name": "ledger", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "call_1", "content": call.for_model()}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
        journal.run_tool("notes", {"action": "write", "name": "todo", "content": "Look for credit notes."})
    answer = "90" if resumed else "150"
    journal.model_call(system="You keep the books.", messages=messages, tools=tools, model=model)
    journal.model_response(answer, usage={"input_tokens": 120, "output_tokens": 2}, cost_usd=0.25)
    journal.verification("balance", resumed, "" if resumed else "the books do not show 150")
    session.close(answer, status="success" if resumed else "verify_failed")
"""


def pack(host, name, *paths, exclude=()):
    flags = "--sort=name", "--numeric-owner", "--format=gnu", *(f"--exclude={pattern}" for pattern in exclude)
    command = "tar", "-c", *flags, "-C", host.path("/"), *(path.removeprefix("/") for path in paths)
    archive = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    for local in (RELEASED.parent, ROOT, sys.base_prefix, "/tmp/", "/root/"):
        assert str(local).encode() not in archive, f"{name} holds {local}"
    (ARCHIVES / name).parent.mkdir(exist_ok=True)
    (ARCHIVES / f"{name}.tar.gz").write_bytes(gzip.compress(archive, mtime=0))


def turn(text="Read the README.", path="README.md"):
    return prompt(text), *read(path, "call_1"), "Stop"


def journals(host):
    host.path(f"{PROJECT}/harness.yaml").write_text(HARNESS)
    host.path(f"{PROJECT}/agent.py").write_text(AGENT)

    def journal(*arguments):
        host.run("recorderd", "journal", *arguments, env={"HIVE_RECORDER_SOCKET": SOCKET})

    journal("trust", ".")
    for run, recall in (("run_pruned", 0.2), ("run_books", 0.4)):
        host.run("python", "agent.py", run, env={"HIVE_RECORDER_SOCKET": SOCKET})
        kind = "--name", "recall", "--direction", "maximize", "--unit", "ratio", "--source", "eval", "--scope", "case"
        journal("metrics", "record", "--run-id", run, "--value", recall, *kind)
    journal("prune", "--max-runs", 1)
    journal("fork", "run_books", "--name", "waiting")
    journal("fork", "run_books", "--name", "large", "--model", "large")
    journal("resume", "large", "--", "python", "agent.py", "run_large")
    journal("stats")


def recorder(host):
    host.path(POLICY).write_text(json.dumps({"tools": ["Read", "ledger"], "paths": ["**"], "hosts": []}))
    postgres = host.postgres()
    servers = [host.authority(), *map(host.witness, WITNESSES)]

    host.report("spooled", "SessionStart")
    [spool] = host.path(DATA).glob("hook-*/spool.jsonl")
    delivered = spool.read_bytes()

    stop = host.daemon(*WITNESSES)
    host.flush()
    host.path(FIRST_KEY).write_bytes(host.path(f"{DATA}/keys/key.json").read_bytes())
    host.record("closed", "SessionStart", *turn(), "SessionEnd", env=JOURNALED)
    host.record("resumed", "SessionStart", *turn(), "SessionEnd")
    host.record("open", "SessionStart", *turn(), env=JOURNALED)
    host.record("torn", "SessionStart")
    host.record("unvouched", "SessionStart")
    journals(host)

    narrow = f"{HOME}/narrow.json"
    host.path(narrow).write_text(json.dumps({"tools": ["Read"], "paths": ["src/**"], "hosts": []}))
    sandbox = host.json("sandbox", "open", "job-7", "--admission", narrow, "--label", "tenant=acme")
    host.record("boxed", "SessionStart", *turn("Read the source.", "src/a.py"), env=in_sandbox(sandbox))

    host.run("recorderd", "keys", "rotate", "--pq")
    host.record("resumed", "SessionStart", "SessionEnd")
    host.record("open-ml-dsa", "SessionStart")
    stop()  # waits for statements and tokens

    stranger = Ed25519PrivateKey.generate()
    for name in WITNESSES:
        assert [host.ask_witness(name, stranger, "0" * 64, 1, digit * 64)[0] for digit in "12"] == [200, 409]
    for stop in servers:
        stop()

    # A crash while the witnesses and the authority are away, in the middle of a line.
    stop = host.daemon(*WITNESSES)
    host.record("torn", *turn())
    host.record("unvouched", "SessionEnd")
    stop("KILL")
    torn = host.path(f"{DATA}/records/torn.jsonl")
    torn.write_bytes(torn.read_bytes() + torn.read_bytes().splitlines()[-1][:100])

    # A hook died between delivering an event and dropping it. Later ones found no daemon.
    spool.write_bytes(delivered)
    spool.chmod(0o600)
    host.report("spooled", prompt("Is anyone there?"), *read("README.md", "call_1"))
    host.run("recorderd-hook", input="no JSON", env={"HIVE_RECORDER_SOCKET": SOCKET})
    host.report("boxed", *read("secrets.txt", "call_2"), env=in_sandbox(sandbox))

    dump = host.run(postgres / "pg_dump", "--no-owner", DATABASE)
    host.path(f"{HOME}/witness-postgres/dump.sql").write_text(re.sub(r"(?m)^\\(un)?restrict .*\n", "", dump))

    hook_dir = f"{DATA}/{spool.parent.name}"
    pack(host, "recorder", DATA, POLICY, narrow, FIRST_KEY, exclude=[spool.parent.name])
    pack(host, "spool", hook_dir)
    pack(host, "witnesses", f"{HOME}/authority", *(f"{HOME}/witness-{name}" for name in WITNESSES))
    pack(host, "project", PROJECT)


def settings(host, name, runtime, scope, journal):
    """Each file also holds something of the user's own."""
    paths = [settings_file(runtime, scope)]
    theirs = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "echo mine"}]}]}}
    texts = ["# mine\n" if paths[0].endswith(".toml") else json.dumps(theirs, indent=2) + "\n"]
    if runtime == "codex" and scope != "managed":
        paths.append(f"{HOME}/.codex/config.toml")
        texts.append(f'[projects."{PROJECT}"]\ntrust_level = "trusted"\n')
    for path, text in zip(paths, texts, strict=True):
        host.path(path).parent.mkdir(exist_ok=True)
        host.path(path).write_text(text)
    flag = f"--journal={JOURNALS}" if scope == "managed" else "--journal"  # --managed has no default folder
    host.run("recorderd", "install", runtime, f"--{scope}", *[flag] * journal)
    pack(host, f"settings/{name}", *paths)


if __name__ == "__main__":
    with Host(RELEASED) as host:
        recorder(host)
    for name, install in INSTALLS.items():
        with Host(RELEASED) as host:
            settings(host, name, *install)
