"""The place that an archive is kept in: a folder, or an object store that obstore reaches."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import unquote, urlsplit

from recorderd.audit.packs import objects
from recorderd_durable import files
from recorderd_format import limits
from recorderd_format.errors import BadData

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://")


class Stored(NamedTuple):
    name: str  # within the store
    size: int


class Store(Protocol):
    """A store that fails raises `Unreachable`, and a folder `OSError`."""

    def location(self, name: str) -> str:
        """The path or URL by which a `Storage` reads it."""

    def list(self, folder: str = "") -> Iterator[Stored]:
        """The files at any depth, in no order. A folder that is not there is empty."""

    def create(self, name: str, source: Path) -> bool:
        """Whole and durable, or not at all. False if the name is taken, and then nothing is changed."""

    def clean_up(self, name: str) -> None:
        """Remove what a `create` of this name left behind when it was killed."""


def is_url(name: str) -> bool:
    return "://" in name and bool(_URL.match(name))


def location(named: str) -> str:
    """The one spelling of a path or URL that a user gave."""
    if not is_url(named.strip()):
        return named
    scheme, _, rest = named.strip().partition("://")
    if (scheme := scheme.lower()) == "file":
        return unquote(urlsplit(named.strip()).path)
    if scheme not in objects.SCHEMES:
        raise BadData(f"{scheme}:// is no kind of store; there are {', '.join(objects.SCHEMES)}")
    host, *path = rest.split("/")
    if ":" in host.rpartition("@")[0] or "?" in rest:
        raise BadData("a store's URL takes no password or query: give its credentials in the environment")
    if not host or not {".", ".."}.isdisjoint(path):
        raise BadData(f"{named} names no bucket, or has `.` or `..` in its path")
    return "/".join([f"{scheme}://{host}", *filter(None, path)])


def open_store(destination: str) -> Store:
    root = location(destination)
    return _Bucket(root) if is_url(root) else _Folder(root)


class _Folder(NamedTuple):
    root: str

    def location(self, name: str) -> str:
        return os.path.join(self.root, name)

    def list(self, folder: str = "") -> Iterator[Stored]:
        def fail(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        for parent, _, names in os.walk(self.location(folder), onerror=fail):
            for path in (os.path.join(parent, name) for name in names if not files.is_draft(name)):
                yield Stored(os.path.relpath(path, self.root), os.path.getsize(path))

    def create(self, name: str, source: Path) -> bool:
        files.make_dir(files.parent(path := self.location(name)), 0o750)  # as private as the records were
        with source.open("rb") as file:
            return files.create(path, iter(lambda: file.read(limits.MIB), b""), 0o640, self._draft(name))

    def clean_up(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._draft(name))

    def _draft(self, name: str) -> str:
        return files.draft_name(self.location(name), sha256(name.encode()).digest())


class _Bucket(NamedTuple):
    root: str

    def location(self, name: str) -> str:
        return f"{self.root}/{name}".rstrip("/")

    def list(self, folder: str = "") -> Iterator[Stored]:
        for url, (size, _) in objects.listing(self.location(folder)).items():
            yield Stored(url[len(self.root) + 1 :], size)

    def create(self, name: str, source: Path) -> bool:
        return objects.create(self.location(name), source)

    def clean_up(self, name: str) -> None:
        """A request that is broken off leaves no object."""
