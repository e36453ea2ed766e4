from recorderd_format import names
from tests.support.forger import BoundaryForger

SECRET = "/home/dev/.ssh/id_ed25519"
HOSTILE = "\x1b]0;owned\x07\u202e[bold red]x\r\n\x9b"


def tamper(record):
    record.write_bytes(record.read_bytes().replace(b'"Read"', b'"Reed"', 1))


def observed_day(folder):
    """A session whose calls are lines 4 and 6, and its boundary record. Two of five observations are outside."""
    agent = (boundary := BoundaryForger()).begin().add(names.SESSION_START)
    boundary.saw("read", "CLAUDE.md", by="runtime", at=agent)
    boundary.saw("read", "build.sh", SECRET, at=agent.add(names.USER_PROMPT).ask("Bash", paths=["build.sh"]))
    boundary.saw("write", "src/a.py", at=agent.answer().ask("Edit", paths=["src"]))
    boundary.saw("connect", host="evil.test", address="192.0.2.1", port=443, at=agent.answer())
    boundary.end(agent.close()).witnessed().save(folder)
    return agent.witnessed().save(folder)
