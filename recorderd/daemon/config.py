"""What a daemon is told at its start."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from recorderd.datadir.layout import DataFolder
from recorderd_durable import files
from recorderd_format import limits, names
from recorderd_format.admission import Admission
from recorderd_format.canonical import canonical
from recorderd_format.errors import BadData
from recorderd_format.native import sha256
from recorderd_net.urls import without_password

if TYPE_CHECKING:
    from recorderd.datadir.keys import Keyring

DEFAULT_AUTHORITY = "http://timestamp.digicert.com"  # the format's own default


@dataclass(frozen=True)
class Config:
    folder: DataFolder
    admission: Admission | None = None
    pq: bool | None = None
    supplied_keys: Path | None = None
    single_fingerprint_key: bool = False
    witnesses: tuple[str, ...] = ()
    witness_wait_ms: int = 0
    authorities: tuple[str, ...] = ()
    tsa_interval: float | None = None  # the least seconds between two requests to one authority
    per_session: bool = False  # a user chose these for their sessions, and other sessions in the folder have others

    @property
    def attesters(self) -> str:
        """Stands for the witnesses and authorities in line 0, so that no daemon with others takes the record over."""
        if not self.witnesses and not self.authorities:
            return "none"
        urls = [sorted(map(without_password, urls)) for urls in (self.witnesses, self.authorities)]
        return sha256(canonical(urls)).hexdigest()[:16]

    def prepare(self) -> "Keyring":
        """Make the data folder and the keys, or raise with the cause."""
        from recorderd.datadir.keys import Keyring  # slow to import, and a command that only reads a policy needs none

        files.make_dir(self.folder.root)
        keyring = Keyring(self.folder, pq=self.pq, supplied=self.supplied_keys)
        files.make_dir(self.folder.records)
        return keyring

    def notices(self) -> list[str]:
        """Whom the daemon will contact."""
        told = [f"each record's count and head go to the witness {url}" for url in self.witnesses]
        told += [
            f"each record's head goes to the timestamp authority {url}; HIVE_TSA_URL=off turns that off"
            for url in self.authorities
        ]
        return [without_password(notice) for notice in told]


def read_admission(path: str | os.PathLike[str], *, wait: bool = True) -> Admission:
    """A running daemon must not `wait`: a pipe put in a policy's place would stop it for good."""
    try:
        with open(
            path, "rb", opener=lambda name, flags: os.open(name, flags | (0 if wait else os.O_NONBLOCK))
        ) as policy:
            return Admission.parse(policy.read(limits.POLICY_BYTES + 1) or b"")
    except OSError as error:
        raise BadData(f"the policy {path} cannot be read: {error.strerror}") from None
    except BadData as error:
        raise BadData(f"the policy {path}: {error}") from None


def url_list(text: str) -> tuple[str, ...]:
    """A comma-separated list of URLs, or `off`."""
    urls = names.listed_urls(text)
    for url in urls:
        try:
            parts = urlsplit(url)
            sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            sound = False
        if not sound:
            raise BadData(f"{without_password(url)} is not an http:// or https:// URL; write `off` for none")
    return urls
