"""What the archive's tests share."""

import json
import os
import zipfile
from pathlib import Path

from recorderd.datadir.layout import DataFolder
from recorderd.fleet.archive import archiver
from tests.support import recorderd


def aged(data):
    """So that a removal does not wait for what may follow a session's end."""
    for path in (data / "records").iterdir():
        os.utime(path, (1e9, 1e9), follow_symlinks=False)
    return data


def archive(data, to, **options):
    """Each record's state, from a run in this process."""
    return {each.record: each.state for each in archiver.archive(DataFolder(aged(data)), str(to), **options)}


def command(data, to, *flags, status=0, **options):
    done = recorderd("archive", aged(data), "--to", to, "--json", *flags, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return {line["record"]: line["state"] for line in map(json.loads, done.stdout.splitlines())}


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def packs(to):
    return sorted(Path(to).rglob("*.zip"))


def members(to):
    """Each name and content in the packs, but for keys and manifests, as Python's own ZIP reader finds them."""
    found = []
    for path in packs(to):
        with zipfile.ZipFile(path) as pack:
            found += [(name, pack.read(name)) for name in pack.namelist() if not name.endswith(".json")]
    return sorted(found)


def traces(data):
    """The files that the data folder keeps for single records."""
    return [path for part in ("records", "open", "closed", "unvouched") for path in (data / part).glob("*")]
