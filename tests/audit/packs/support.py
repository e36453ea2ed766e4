import hashlib
import io
import json
from pathlib import Path

from recorderd.audit.packs.layout import pack_name, write_pack
from recorderd_format import names
from tests.support.forger import BoundaryForger, Forger, key_of

OTHER = key_of("another recorder")


def packed(*forgers, **more):
    """A pack's bytes. `more` are further members, with `_` for the dot."""
    members = []
    for forger in forgers:
        members.append((forger.session + names.RECORD_SUFFIX, b"".join(forger.raws)))
        for suffix, lines in zip(
            names.COMPANION_SUFFIXES, (forger.statements, forger.tokens, forger.proofs), strict=True
        ):
            if lines:
                members.append((forger.session + suffix, "".join(f"{json.dumps(line)}\n" for line in lines).encode()))
    write_pack(file := io.BytesIO(), [*members, *((name.replace("_", "."), data) for name, data in more.items())])
    return file.getvalue()


def archived(archive, *forgers, **more):
    """One more pack in the folder of the first record's recorder."""
    data, number = packed(*forgers, **more), len(list(Path(archive).glob("*/*.zip")))
    path = Path(archive, pack_name(forgers[0].key.key_id, number * 1000, hashlib.sha256(data).hexdigest()))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def observed_run(name="b1", session="s1", **options):
    """A session, and its boundary record with one observation outside."""
    boundary = BoundaryForger(name, **options)
    agent = boundary.begin(session, **options).add(names.SESSION_START)
    boundary.saw("read", "a.py", "/home/dev/.ssh/id", at=agent.ask("Read", paths=["a.py"]))
    return agent, boundary.end(agent.answer().close())


def successor_of(forger, **options):
    follows = {names.FOLLOWS: forger.session, names.FOLLOWS_COUNT: len(forger.raws)}
    labels = {names.SUCCESSOR: "archived", **follows, names.FOLLOWS_HEAD: forger.line(-1)["hash"]}
    return Forger(f"{forger.session}~2", **{"key": forger.key, "labels": labels, **options}).work()


def objects_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]
