"""The fingerprint keys of sandboxes whose records were archived. They share one file, with `ID KEY` on each line."""

from collections.abc import Iterable
from contextlib import suppress

from recorderd.datadir.layout import DataFolder
from recorderd_durable.linefile import LineFile, LineReader


def gather(folder: DataFolder, sandbox_ids: Iterable[str]) -> None:
    """For closed sandboxes. Each key is on disk in the shared file before its own file goes."""
    if paths := [path for path in map(folder.sandbox_key, sandbox_ids) if path.exists()]:
        with LineFile(folder.archived_sandbox_keys) as shared:
            shared.cut_torn_tail()
            shared.append(b"".join(b"%s %s\n" % (path.stem.encode(), path.read_bytes().strip()) for path in paths))
            shared.sync()
        for path in paths:
            path.unlink()


def gathered(folder: DataFolder, sandbox_id: str) -> bytes | None:
    """The text of the key, if this user can read it."""
    start = f"{folder.sandbox_key(sandbox_id).stem} ".encode()
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        with LineReader(folder.archived_sandbox_keys) as shared:
            return next((line[len(start) :] for line in shared.backwards() if line.startswith(start)), None)
    return None
