"""What goes to an auditor: records, their statements and tokens, public keys, and a note."""

import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from recorderd.audit.collection.discovery import with_linked
from recorderd.audit.collection.namesakes import folders_apart
from recorderd.audit.collection.totals import BriefVerdict
from recorderd.audit.collection.verifier import RecordCheck, verify_each
from recorderd.audit.packs.layout import is_pack_name, write_pack
from recorderd.audit.packs.stores import is_url
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.reading import first_line
from recorderd.audit.verify.storage import FOLDERS, Storage
from recorderd.datadir.layout import KEY_JSON, companion, is_record
from recorderd.datadir.record_names import file_name
from recorderd_durable import files
from recorderd_format import key_json, limits, names, successions
from recorderd_format.errors import BadData
from recorderd_format.progress import with_progress
from recorderd_format.signing import key_id
from recorderd_format.successions import RecorderIdentity
from recorderd_format.text import counted, printable

_SUCCESSION_FIELDS = ("v", "from", "from_pq", "to", "to_pq", "at", "sig", "sig_pq")
_NOTE = """\
Signed records of what AI agents did ({format})

This folder holds {records}. NAME.jsonl is a record, NAME.witness.jsonl has what witnesses
said of it, and NAME.timestamps.jsonl and NAME.proofs.ndjson have its timestamps. There is no prompt, command or file
content here, and no secret key. Under an admission, a record names the paths and hosts that calls touched.
A file boundary~of-ID.jsonl holds what a run's processes were seen to do. Keep it beside its sessions.
If recorders used the same session id, each has a folder here. A ZIP file of all this can be checked as it is.

{state}

To check them, install recorderd and run this here:

    {command}

That shows that the files agree with the keys that came with them, which a forger could have made too. For a verdict
that holds against the records' owner:

1. Get the recorder's key from the owner another way, and each witness's key from whoever runs it.
2. Name those with --key and --witness-key, and add --strict. If the timestamp authority is no public one, name its
   root certificate with --ca-file.
3. Add --ask-witness URL. Only a witness can tell that a record was withheld, or cut short and closed again.

Exit 0: all are intact. Exit 3: intact, and something fell outside its admission. Exit 1: a check failed.
To read them: `recorderd ls .`, `recorderd show FILE`, `recorderd report . -o report.html`.
"""


def hand_over(records: Sequence[str], output: Path, demands: Demands, storage: Storage = FOLDERS) -> list[BriefVerdict]:
    """A folder, or a ZIP file if `output` is named so. It appears whole or not at all.

    The copies are what is checked, since a record may still be growing.
    """
    as_pack = is_pack_name(output.name) and not output.is_dir()
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise BadData(f"{output} exists: export writes a new folder or ZIP file, or fills an empty folder")
    output = output.resolve()
    draft = Path(files.draft_name(output))
    files.make_dir(draft, 0o755)
    try:
        briefs = _gather(records, draft, demands, storage)
        (_publish_pack if as_pack else files.publish_dir)(draft, output)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return briefs


def _gather(named: Sequence[str], draft: Path, demands: Demands, storage: Storage) -> list[BriefVerdict]:
    beside, chosen = replace(demands, statements=None, timestamps=None, proofs=None), set(named)
    folders = folders_apart(with_linked(named, storage), storage)
    copies = [
        _copy_record(record, draft / folder, demands if record in chosen else beside, storage)
        for record, folder in with_progress(folders.items(), len(folders), "Copying")
    ]
    found = list(with_progress(verify_each(copies, beside, _with_witness_keys), len(copies)))
    pins = []
    for name, document in _recorder_keys(dict(zip(folders, copies, strict=True)), storage):
        (draft / name).write_bytes(document)
        pins += ["--key", name]
    for number, key in enumerate(sorted({key for _, keys in found for key in keys}), 1):
        (draft / (name := f"witness-{number}.json")).write_text(json.dumps({"witness_key": key}, indent=2) + "\n")
        if all(keys for _, keys in found):  # a pinned witness fails each record that has no statement
            pins += ["--witness-key", name]
    (draft / "README.txt").write_text(_note([brief for brief, _ in found], pins, draft))
    return [brief._replace(file=record) for record, (brief, _) in zip(folders, found, strict=True)]


def _publish_pack(draft: Path, output: Path) -> None:
    members = sorted((path.relative_to(draft).as_posix(), path) for path in draft.rglob("*") if path.is_file())
    with tempfile.TemporaryFile(dir=draft) as pack:
        write_pack(pack, members)
        pack.seek(0)
        if not files.create(output, iter(lambda: pack.read(limits.MIB), b""), 0o644):
            raise BadData(f"{output} exists: export writes a new ZIP file")


def _with_witness_keys(check: RecordCheck) -> tuple[BriefVerdict, list[str]]:
    verdict = check()
    return BriefVerdict.of(verdict), list(verdict.witnesses.counted)


def _copy_record(record: str, folder: Path, demands: Demands, storage: Storage) -> str:
    """A file that does not start as what it should be could be anything, a secret too."""
    first = first_line(record, storage)
    if not first and storage.size(record):
        storage.open(record).close()  # to say why, if it cannot be read
    if first.get("v") != names.LINE_VERSION or not storage.size(record):
        raise BadData(f"{record} does not start as a record, so nothing was exported; name the others without it")
    folder.mkdir(0o755, exist_ok=True)
    name = os.path.basename(record)
    if not is_record(name) or name.startswith(".") or (folder / name).exists():
        name = file_name(str(first.get("session")))
    if (folder / name).exists():
        raise BadData(f"{record} has the name and the session of another record; export the two apart")
    for given, suffix, version in (  # before the record, or on a live one they would know more than it does
        (demands.statements, names.STATEMENTS_SUFFIX, names.STATEMENT_VERSION),
        (demands.timestamps, names.TIMESTAMPS_SUFFIX, names.TIMESTAMP_VERSION),
        (demands.proofs, names.PROOFS_SUFFIX, names.PROOF_VERSION),
    ):
        origin, source = (FOLDERS, os.fspath(given)) if given else (storage, companion(record, suffix))
        if origin.size(source):
            if first_line(source, origin).get("v") != version:
                raise BadData(f"{source} does not start with a {version} line, so nothing was exported")
            _copy(origin, source, companion(folder / name, suffix))
    return _copy(storage, record, os.fspath(folder / name))


def _copy(storage: Storage, name: str, target: str) -> str:
    with storage.open(name) as original, open(target, "wb") as copy:
        shutil.copyfileobj(original, copy)
    return target


def _recorder_keys(copies: Mapping[str, str], storage: Storage) -> Iterator[tuple[str, bytes]]:
    """From the records themselves, so that no field of a file in `keys/` can come along. `copies` is by original."""
    pq_keys: dict[str, list[Any]] = {}
    latest: dict[str, str] = {}
    for original, first in zip(copies, map(first_line, copies.values()), strict=True):
        if isinstance(key := first.get("public_key"), str) and key.isascii():
            pq_keys.setdefault(key, []).append(first.get("pq_public_key"))
            latest[key] = original
    for key, (pq_key, *others) in pq_keys.items():
        identity = RecorderIdentity(key, pq_key if pq_key and all(other == pq_key for other in others) else None)
        name = f"key-{key_id(key)}.json"
        vouched = _successions(os.path.dirname(latest[key]), name, storage)
        yield KEY_JSON if len(pq_keys) == 1 else name, key_json.encode(identity, vouched, brief=True)


def _successions(folder: str, key_name: str, storage: Storage) -> list[dict[str, Any]]:
    above = os.path.dirname(folder if is_url(folder) else os.path.abspath(folder))
    for name in (f"{above}/keys/{KEY_JSON}", os.path.join(folder, KEY_JSON), os.path.join(folder, key_name)):
        with suppress(OSError, BadData, LookupError, TypeError), storage.open(name) as file:
            if listed := key_json.KeyJson(file.read(limits.KEY_FILE_BYTES)).successions:
                ours = [entry for entry in listed if entry["v"] == successions.VERSION]
                return [{field: entry[field] for field in _SUCCESSION_FIELDS if field in entry} for entry in ours]
    return []


def _note(briefs: Sequence[BriefVerdict], pins: Sequence[str], folder: Path) -> str:
    failed = [
        printable(f"  {os.path.relpath(brief.file, folder)}: {brief.failures[0].gate}, {brief.failures[0].why}")
        for brief in briefs
        if brief.failures
    ]
    state = (
        "\n".join(["These FAILED their check at export:", *failed]) if failed else "All passed their check at export."
    )
    command = shlex.join(["recorderd", "verify", ".", *pins])
    return _NOTE.format(format=names.LINE_VERSION, records=counted(len(briefs), "record"), state=state, command=command)
