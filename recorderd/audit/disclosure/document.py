"""One value of a record, with the key that proves it and no other."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from recorderd.audit.verify.reading import first_line
from recorderd.audit.verify.storage import FOLDERS, Storage
from recorderd.datadir import sandbox_keys
from recorderd.datadir.layout import DataFolder
from recorderd_durable.files import read_file
from recorderd_durable.paths import HookPaths
from recorderd_format import limits, names
from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import BadData
from recorderd_format.fingerprint import parse_key

VERSION = "recorderd.disclosure/1"


class Disclosure(NamedTuple):
    session: str
    seq: int
    hash: str  # of that line
    field: str
    value: Any
    key: bytes

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Disclosure":
        def read(data: bytes) -> "Disclosure":
            fields = _value(data)
            if not isinstance(fields, dict) or fields.get("v") != VERSION or "value" not in fields:
                raise BadData("not a disclosure, as `recorderd reveal -o FILE` writes one")
            for name, kind in (("session", str), ("seq", int), ("hash", str), ("field", str), ("key", str)):
                if type(fields.get(name)) is not kind:
                    raise BadData(f'the disclosure\'s "{name}" is missing or of the wrong type')
            key = parse_key(fields["key"].encode(errors="replace"))
            return cls(fields["session"], fields["seq"], fields["hash"], fields["field"], fields["value"], key)

        return read_file(path, limits.VALUE_BYTES, read)

    def as_bytes(self) -> bytes:
        return canonical({"v": VERSION, **self._asdict(), "key": self.key.hex()}) + b"\n"


def fingerprint_keys(
    record: str | os.PathLike[str], given: Path | None, data_dir: Path | None = None, storage: Storage = FOLDERS
) -> list[bytes]:
    """The key in `given`, or else each that this user can read where the record's key is usually kept."""
    if given:
        return [read_file(given, limits.KIB, parse_key)]
    labels = first_line(record, storage).get("labels")
    folders = [DataFolder(data_dir)]
    if os.path.exists(record):  # and not in a pack
        folders.append(DataFolder(Path(record).absolute().parent.parent))
    if isinstance(labels, dict) and names.SANDBOX_ID in labels:
        sandbox_id = str(labels[names.SANDBOX_ID])
        usual = [folder.sandbox_key(sandbox_id) for folder in folders]
        if gathered := [key for folder in folders if (key := sandbox_keys.gathered(folder, sandbox_id))]:
            return [*dict.fromkeys(map(parse_key, gathered))]
    else:
        usual = [*(folder.fingerprint_key for folder in folders), Path(HookPaths().key_file)]
    readable = [path for path in usual if os.path.isfile(path) and os.access(path, os.R_OK)]
    if not readable:
        raise BadData(f"there is no fingerprint key to read at {usual[0]}; name it with --fingerprint-key")
    return [*dict.fromkeys(read_file(path, limits.KIB, parse_key) for path in readable)]


def read_value(path: str | os.PathLike[str], *, text: bool) -> list[object]:
    """What the file may stand for. Only the fingerprint can tell what an editor did to a text."""

    def texts(data: bytes) -> list[object]:
        try:
            exact = data.decode()
        except UnicodeDecodeError as error:
            raise BadData(f"not UTF-8 at byte {error.start}; save it as UTF-8") from None
        plain = exact.removeprefix("\ufeff").replace("\r\n", "\n")
        return [*dict.fromkeys((exact, plain, plain.removesuffix("\n"), plain.strip()))]

    def value(data: bytes) -> list[object]:
        try:
            return [_value(data)]
        except BadData as error:
            raise BadData(f"{error}. For plain text, add --text") from None

    return read_file(path, limits.VALUE_BYTES, texts if text else value)


def _value(data: bytes) -> Any:
    """Read again from its canonical form, so that what is shown is what was fingerprinted."""
    try:
        return parse(canonical(parse(data)))
    except RecursionError:
        raise BadData("nested too deeply") from None
