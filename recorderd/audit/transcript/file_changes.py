"""What changed between the snapshots before and after a call, as diffs."""

import os
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from recorderd_format.errors import BadData
from recorderd_journal import folder
from recorderd_journal.appender import Draft, redact
from recorderd_journal.reader import loads
from recorderd_journal.redaction.redactor import Redactor
from recorderd_journal.redaction.seen_secrets import SeenSecrets
from recorderd_journal.rules import Redaction, read_rules
from recorderd_journal.shared_file import stored_secrets
from recorderd_journal.snapshots.history import Snapshot
from recorderd_journal.snapshots.objects import Objects, object_id
from recorderd_journal.snapshots.session_diff import SessionDiff
from recorderd_journal.values import encode

_FILE_START = re.compile(rb"^diff --git ", re.MULTILINE)
_NOTES = {"A": " (new)", "D": " (deleted)"}


class FileDiff(NamedTuple):
    label: str
    lines: str
    redacted: bool = False


def changes_between(pairs: Sequence[tuple[Snapshot, Snapshot]], run_id: str) -> list[list[FileDiff]]:
    """For pairs in one store. Raises `RecorderdError` if it is gone, or is not what the journal names.

    Snapshots are exact copies, so the journal's rules are applied here.
    """
    redactor = _redactor(pairs[0][0], run_id)
    with Objects(pairs[0][0]) as objects:
        return [_redacted(_between(objects, *pair), redactor) for pair in pairs]


def changes_in(session: SessionDiff) -> list[FileDiff]:
    """Of a whole session, under the same rules."""
    found = _diffs(session.objects, session.patch().trees)
    return _redacted(found, _redactor(session.snapshots[-1], session.run_id))


def _redactor(snapshot: Snapshot, run_id: str) -> Redactor:
    secrets = SeenSecrets(stored_secrets(folder.run_store(snapshot.trace_dir, run_id)))
    return Redactor(read_rules(snapshot.trace_dir)[0] or Redaction(), secrets)


def _between(objects: Objects, before: Snapshot, after: Snapshot) -> list[FileDiff]:
    left_out = {*objects.left_out(before), *objects.left_out(after)} if before.left_out != after.left_out else ()
    return _diffs(objects, (before.tree, after.tree), left_out)


def _diffs(objects: Objects, trees: tuple[str, str], left_out: Collection[str] = ()) -> list[FileDiff]:
    listing, _, patch = objects.git("diff-tree", "-r", "-t", "-z", "--raw", "-p", *trees).partition(b"\0\0")
    fields, ids, files = iter(listing.split(b"\0")), [*trees], []
    for about, path in zip(fields, fields, strict=False):
        *modes, old, new, status = about[1:].decode().split()
        ids += [one for one, mode in zip((old, new), modes, strict=True) if mode not in ("000000", "160000")]
        if "040000" not in modes:  # git shows a change of type as a deletion and a new file
            files += [(os.fsdecode(path), each) for each in ("DA" if status == "T" else status)]
    _check(objects, ids)
    found = []
    for (name, status), text in zip(files, _FILE_START.split(patch)[1:], strict=True):
        if not any(name == path or (path.endswith("/") and name.startswith(path)) for path in left_out):
            header, at, hunks = text.decode(errors="replace").partition("\n@@")
            note = " (not text)" if "\nBinary files " in header else ""
            found.append(FileDiff(name + _NOTES.get(status, "") + note, (at + hunks).strip("\n")))
    return found


def _check(objects: Objects, ids: Sequence[str]) -> None:
    """git does not, when it makes a diff."""
    batch, start = objects.git("cat-file", "--batch", given="".join(f"{one}\n" for one in ids).encode()), 0
    for one in ids:
        body = batch.index(b"\n", start) + 1
        _, kind, *size = batch[start:body].decode().split()
        start = body + int(*size) + 1
        if object_id(kind, batch[body : start - 1]) != one:
            raise BadData(f"the store's copy of {one} is not what the journal names")


def _redacted(found: list[FileDiff], redactor: Redactor) -> list[FileDiff]:
    drafts: list[Draft] = [
        ("tool_result", {"input": {"file_path": one.label}, "content": one.lines}, {}) for one in found
    ]
    texts = (str(loads(payload).get("content")) for _, payload in redact(redactor, drafts, encode))
    return [FileDiff(one.label, text, text != one.lines) for one, text in zip(found, texts, strict=False)]
