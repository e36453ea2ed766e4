"""Two ways to hide a call: as someone who can edit the file, and as the owner, who holds the key."""

import shutil
from pathlib import Path

from recorderd.audit import read_lines
from recorderd.datadir.keys import Keyring
from recorderd.datadir.layout import DataFolder
from recorderd_format import names
from recorderd_format.lines import sign_line
from recorderd_format.scope import is_outside


def _copy(record: Path, folder: Path) -> Path:
    """With its statements and tokens."""
    shutil.copytree(record.parent, folder)
    return folder / record.name


def change_one_byte(record: Path, folder: Path) -> Path:
    copy = _copy(record, folder)
    copy.write_bytes(record.read_bytes().replace(b"outside.txt", b"outsida.txt", 1))
    return copy


def rebuild_without_outside_calls(record: Path, folder: Path, data: DataFolder) -> Path:
    keys, copy = Keyring(data).current(), _copy(record, folder)
    lines: list[bytes] = []
    head = names.GENESIS
    for line in read_lines(record):
        if line["event"] == names.PRE_TOOL_USE and is_outside(line["scope"]["outside"]):
            continue
        body = {name: value for name, value in line.items() if name not in ("hash", "sig", "sig_pq")}
        body |= {"seq": len(lines), "prev": head}
        if line["event"] == names.SEAL:
            body |= {"count": len(lines), "head": head}
        signed, head = sign_line(body, *keys)
        lines.append(signed)
    copy.write_bytes(b"".join(lines))
    return copy
