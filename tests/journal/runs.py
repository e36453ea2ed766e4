"""Small harnesses and runs, written by the real writer, and the commands that read them."""

import json
import shutil
import subprocess

import recorderd
from tests.journal.support import chained, command
from tests.support import SHARED

THEIRS = SHARED / "data/journals"
TRACES = ".hiveloom/traces"
SPEC = """\
name: books  # stays
model:
  provider: lab
  id: small
system_prompt: Add up.
files: [tool.py]
"""
THINKING = {"type": "thinking", "thinking": "hm", "signature": "c2ln"}


def make_harness(folder, spec=SPEC):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "harness.yaml").write_text(spec)
    (folder / "tool.py").write_text("print('tool')\n")
    return folder


def start(harness, run_id="run", task="Total the invoices.", **options):
    return recorderd.Journal(recorderd.Harness.load(harness), run_id=run_id, input=task, **options)


def converse(journal, messages, *said):
    """One model call for each thing said, which then joins the messages."""
    for text in said:
        journal.model_call(system="Add up.", messages=messages)
        journal.model_response(str(text), cost_usd=0.01, model=journal.model)
        messages += [{"role": "assistant", "content": text}, {"role": "user", "content": "Go on."}]
    return messages


def write_run(harness, run_id="run", status="success", *, feedback=None, **options):
    journal = start(harness, run_id, **options)
    converse(journal, [{"role": "user", "content": journal.input}], "one", "two", "three")
    if feedback:
        journal.verification("total", False, feedback)
    journal.finish(status, output="three")
    return journal.path


def rewrite(path, change):
    """Change a journal's events and chain it again, as whoever hands one over can."""
    events = recorderd.read_events(path)
    change(events)
    path.write_bytes(chained(events))


def journal_command(*args, status=0):
    done = command(*args)
    assert done.exit_code == status, done.output
    return done


def answer(*args):
    return json.loads(journal_command(*args, "--json").stdout)


def refusal(*args):
    return json.loads(journal_command(*args, "--json", status=3).stdout)["error"]


def writable_copy(source, target):
    shutil.copytree(source, target)
    subprocess.run(["chmod", "-R", "u+w", target], check=True)
    return target


def their_harness(folder, name):
    """One of hiveloom's harnesses, with all of its journals in the trace folder."""
    writable_copy(THEIRS / "harness" / name, folder / name)
    writable_copy(THEIRS, folder / name / TRACES)
    return folder / name
