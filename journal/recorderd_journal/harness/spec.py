"""The harness that ran: its spec, a manifest of its files, and the version hash over both."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from recorderd_format import limits
from recorderd_format.errors import BadData, Prefixed
from recorderd_journal.folder import ROOT_MARKER, StrPath
from recorderd_journal.layout import FORK_FILE

SPEC_FILE = "harness.yaml"
BARE = "# Forked from a run with no harness.yaml. While this line stays, the first request decides the version.\n"
_SOURCES = "//"  # ends a name of which only `working_files` count, or running the harness would change its version
_BUILT = ("__pycache__", "node_modules")
_SIGNS_OF_STATE = ("pyvenv.cfg", FORK_FILE, ROOT_MARKER)  # a folder that holds one is no part of the harness


def version_hash(spec: str, files: Mapping[str, bytes]) -> str:
    """Over the spec's text, and each file's path and bytes."""
    digest = hashlib.sha256(re.sub(r"\Aschema_version:", "version:", spec).encode())
    for path in _in_order(files):
        digest.update(b"%b\0%b\0" % (path.encode(), files[path]))
    return digest.hexdigest()[:12]


def _in_order(paths: Iterable[str]) -> list[str]:
    return sorted(paths, key=lambda path: PurePosixPath(path).parts)


def parse_spec(spec: str) -> dict[str, Any]:
    import yaml

    with Prefixed(f"{SPEC_FILE} is not YAML: ", yaml.YAMLError):
        document = yaml.load(spec, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    if not isinstance(document, dict):
        raise BadData(f"{SPEC_FILE} must be a mapping of settings")
    return document


def listed(holder: object, key: str) -> list[Any]:
    """The list under `key`, or an empty one whatever else is there."""
    values = holder.get(key) if isinstance(holder, Mapping) else None
    return values if isinstance(values, list) else []


def section(settings: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    found = settings.get(name) or {}
    if not isinstance(found, Mapping):
        raise BadData(f"`{name}` in harness.yaml must be a mapping")
    return found


def declared_model(settings: Mapping[str, Any], otherwise: str = ":") -> tuple[str, str]:
    """Provider and model, from `model: {provider, id}`. `otherwise` fills in what the spec leaves out."""
    provider, _, model = otherwise.partition(":")
    named = section(settings, "model")
    return str(named.get("provider") or provider), str(named.get("id") or model)


def named_files(document: Mapping[str, Any]) -> Iterator[str]:
    """The files and folders that a spec makes part of its behaviour. `files` lists any that no other key names."""
    playbooks = listed(document, "playbooks")
    parts = [part for key in ("tools", "guardrails", "hooks") for part in listed(document, key)]
    parts += [part for holder in (document.get("verify"), *playbooks) for part in listed(holder, "validators")]
    for holders, keys in ((parts, ("code", "schema_file")), (playbooks, ("prompt", "on_enter", "on_exit"))):
        for holder in holders:
            for key in keys:
                if isinstance(holder, Mapping) and isinstance(value := holder.get(key), str):
                    yield value if key in ("schema_file", "prompt") else value.rsplit(":", 1)[0]
    yield from (name for name in map(str, listed(document, "extensions")) if name.endswith(".py"))
    yield from (f"skills/{name}/" for name in listed(document, "skills"))
    yield from (name + _SOURCES for name in _own_files(document))


def _own_files(document: Mapping[str, Any]) -> list[str]:
    own = document.get("files")
    return [own] if isinstance(own, str) else list(map(str, listed(document, "files")))


def read_files(folder: StrPath, names: Iterable[str]) -> dict[str, bytes]:
    """The bytes of each named file that is inside `folder`. A name that ends in a slash may be a folder too."""
    root, found = Path(folder).resolve(), {}
    for name in names:
        if "\0" in name:
            raise BadData(f"{SPEC_FILE} names {name!r}, which no file can be called")
        named = root / name
        below: Iterable[Path] = ()
        if name.endswith("/") and named.is_dir() and named.resolve().is_relative_to(root):
            below = working_files(named) if name.endswith(_SOURCES) else named.rglob("*")
        for path in (named, *(path for path in below if path not in (root / SPEC_FILE, root / FORK_FILE))):
            if (real := path.resolve()).is_relative_to(root) and real.is_file():
                found[real.relative_to(root).as_posix()] = real.read_bytes()
    return found


def working_files(folder: Path) -> list[Path]:
    """Files and links, without what is hidden or built. No link is followed."""
    found: list[Path] = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name in _BUILT:
            continue
        if path.is_symlink() or not path.is_dir() or not os.access(path, os.R_OK | os.X_OK):
            found.append(path)
        elif not any((path / sign).exists() for sign in _SIGNS_OF_STATE):
            found += working_files(path)
    return found


@dataclass(frozen=True)
class Harness:
    """What decides how an agent behaves. Runs are grouped by `id`, else by `name`, and compared by `version_hash`."""

    name: str
    spec: str = ""
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    id: str = ""
    folder: Path | None = None
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)  # the spec, parsed

    @classmethod
    def load(cls, folder: StrPath) -> "Harness":
        """From a folder with a `harness.yaml`, and the files that it names."""
        path = Path(folder, SPEC_FILE).absolute()
        try:
            spec = path.read_text(encoding="utf-8-sig")
        except FileNotFoundError:
            raise BadData(f"{path.parent} has no {SPEC_FILE}, so it is no harness folder") from None
        except UnicodeDecodeError:
            raise BadData(f"{path} is not UTF-8; save it as UTF-8") from None
        settings = parse_spec(spec)
        files = read_files(folder, named_files(settings))
        name = str(settings.get("name") or path.parent.name)
        return cls(name, spec, files, str(settings.get("id") or ""), path.parent, settings)

    def unread_files(self) -> list[str]:
        """The names under `files` that lead to nothing in the folder, and so are no part of the version."""
        root = Path(self.folder or "").resolve()
        paths = {name: (root / name).resolve() for name in _own_files(self.settings) if self.folder}
        return [name for name, path in paths.items() if not (path.is_relative_to(root) and path.exists())]

    @property
    def version_hash(self) -> str:
        """Empty for a name alone, which says nothing of behaviour: each run's first request then gives its version."""
        is_bare = not self.files and (not self.spec or self.spec.startswith(BARE))
        return "" if is_bare else version_hash(self.spec, self.files)

    def describe(self, *, bodies: bool = False) -> dict[str, Any]:
        """The `harness` of a `run_started`: the spec, the manifest, and the files themselves if asked for."""
        paths = _in_order(self.files)
        manifest = {path: hashlib.sha256(self.files[path]).hexdigest() for path in paths}
        described: dict[str, Any] = {"spec": self.spec, "version_hash": self.version_hash, "files": manifest}
        if bodies:
            contents, room = described.setdefault("contents", {}), limits.JOURNAL_SNAPSHOT_BYTES
            for path in paths:
                body = self.files[path]
                if len(body) <= room and (text := body.decode(errors="replace")).encode() == body:
                    contents[path], room = text, room - len(body)
                else:
                    described.setdefault("skipped", []).append(path)
        return described
