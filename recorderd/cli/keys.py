from pathlib import Path

import click

from recorderd.cli.options import dir_option, json_option, setting
from recorderd.cli.printing import print_json, say
from recorderd.datadir.keys import Keyring, read_public, require_owner
from recorderd.datadir.layout import DataFolder
from recorderd_format.errors import BadData
from recorderd_format.signing import key_id

_pq = setting("--pq/--no-pq", "HIVE_PQ", "Whether to sign with ML-DSA-65 too.", default=None)


@click.group()
def keys() -> None:
    """Make, show and rotate the recorder's signing keys."""


@keys.command()
@_pq
@dir_option
@json_option
def init(data_dir: Path | None, pq: bool | None, as_json: bool) -> None:
    """Make the keys, unless they exist."""
    folder = DataFolder(data_dir)
    require_owner(folder)
    Keyring(folder, pq=pq)
    _print(folder, as_json)


@keys.command()
@dir_option
@json_option
def show(data_dir: Path | None, as_json: bool) -> None:
    """Print the public keys, which an auditor pins."""
    _print(_with_keys(data_dir), as_json)


@keys.command()
@_pq
@dir_option
@json_option
def rotate(data_dir: Path | None, pq: bool | None, as_json: bool) -> None:
    """Switch to a new key, for which the old one vouches. Open records finish under the old; no restart is needed."""
    folder = _with_keys(data_dir)
    require_owner(folder)
    Keyring(folder).rotate(pq=pq)
    _print(folder, as_json)


def _with_keys(path: Path | None) -> DataFolder:
    folder = DataFolder(path)
    if not folder.key_json.exists():
        raise BadData(f"{folder.root} has no keys yet; `recorderd keys init` makes them")
    return folder


def _print(folder: DataFolder, as_json: bool) -> None:
    public = read_public(folder.key_json)
    if as_json:
        print_json({**public.fields, "file": str(folder.key_json)})
        return
    rows = [
        ("key", public.identity.public_key),
        ("key id", key_id(public.identity.public_key)),
        ("ML-DSA-65", "yes" if public.identity.pq_public_key else "no"),
        *(("follows", f"{entry['from']}, since {entry['at']}") for entry in public.successions[::-1]),
        ("to pin", folder.key_json),
    ]
    for name, value in rows:
        say(f"{name:10} {value}")
