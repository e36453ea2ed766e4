import hashlib
import json

from click.testing import CliRunner

from recorderd import read_events
from recorderd.cli.main import main
from tests.support import SHARED

JOURNALS = SHARED / "data/journals"


def command(*args):
    """`recorderd journal …`, in this process."""
    return CliRunner().invoke(main, ["journal", *map(str, args)], catch_exceptions=False)


def answer(*args):
    done = command(*args, "--json")
    return done.exit_code, json.loads(done.stdout)


def payloads(path, kind):
    return [event["payload"] for event in read_events(path) if event["type"] == kind]


def types(path):
    return [event["type"] for event in read_events(path)]


def calls(path):
    return [event["seq"] for event in read_events(path) if event["type"] == "model_call"]


def everything_in(folder):
    return b"\n".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def chained(events):
    """The bytes of a journal whose chain is made anew, as a forger would."""
    lines, prev = [], ""
    for event in events:
        lines.append(json.dumps({**event, "prev": prev}).encode())
        prev = hashlib.sha256(lines[-1]).hexdigest()
    return b"\n".join([*lines, b""])


def user(text):
    return {"role": "user", "content": text}
