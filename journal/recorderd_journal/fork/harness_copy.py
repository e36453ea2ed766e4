"""Rebuild the files of the harness that ran, from the journal's manifest and the working copy."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_journal.folder import REDACTED
from recorderd_journal.harness.sidecar_files import size_and_digest, to_bytes
from recorderd_journal.harness.spec import SPEC_FILE, working_files
from recorderd_journal.layout import FORK_FILE, STATE, inside, is_contained


class HarnessCopy:
    """Fills `draft`. `distrust_reasons` says why the result may not be the very code that is in `source`."""

    def __init__(self, source: Path | None, draft: Path, warnings: list[str]) -> None:
        self._source, self._draft, self._warnings = source, draft, warnings
        self.distrust_reasons: list[str] = []

    def copy_manifest_files(self, described: Mapping[str, Any], *, allow_drift: bool) -> None:
        manifest, bodies = described.get("files") or {}, described.get("contents") or {}
        if not isinstance(manifest, dict) or not isinstance(bodies, dict):
            raise BadData("the journal's harness snapshot is damaged: `files` and `contents` must be mappings")
        for name in (*manifest, *bodies):
            if not is_contained(name):
                raise BadData(f"the journal's manifest names {name!r}, which is outside the fork")
            if PurePosixPath(name).parts[0].lower() in (FORK_FILE, STATE):
                raise BadData(f"the journal's manifest names {name!r}, which a fork keeps for itself")
        for name, digest in manifest.items():
            if not self._from_journal(name, digest, bodies.get(name)):
                self._from_source(name, digest, allow_drift)

    def _from_journal(self, name: str, digest: object, body: object) -> bool:
        if not isinstance(body, str):
            return False
        if size_and_digest(data := to_bytes(body))["sha256"] != digest:
            if REDACTED in body:
                return False
            raise BadData(f"the journal's copy of {name} does not match its own manifest")
        self._put(name, data, 0o700 if data.startswith(b"#!") else 0o600)
        self.distrust_reasons.append("its files come from the journal, which anyone could have written")
        return True

    def _from_source(self, name: str, digest: object, allow_drift: bool) -> None:
        origin = inside(self._source, name) if self._source else None
        if origin is None or not origin.is_file():
            where = f"is not in {self._source}" if origin else "is not in the journal, and no harness folder was found"
            self._warnings.append(f"{name} {where}; the fork lacks it (--from names the harness folder)")
            self.distrust_reasons.append(f"{name} is missing")
            return
        data = origin.read_bytes()
        if size_and_digest(data)["sha256"] != digest:
            if not allow_drift:
                raise BadData(
                    f"{origin} has changed since the run; put it back, or take it as it is with --allow-drift"
                )
            self._warnings.append(f"{name} has changed since the run; the fork has it as it is now")
            self.distrust_reasons.append(f"{name} does not match the manifest")
        self._put(name, data, origin.stat().st_mode & 0o777 | 0o600)

    def _put(self, name: str, data: bytes, mode: int) -> None:
        path = inside(self._draft, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(mode)

    def copy_other_files(self) -> None:
        """What the manifest does not cover, such as data and imported modules. It comes as it is now."""
        if not self._source or not (self._source / SPEC_FILE).is_file():
            return
        room = limits.FORK_EXTRA_TOTAL_BYTES
        for origin in working_files(self._source):
            name = origin.relative_to(self._source)
            copy = self._draft / name
            if str(name) in (SPEC_FILE, FORK_FILE) or os.path.lexists(copy):
                continue
            try:
                if origin.is_symlink():
                    link = os.path.relpath(inside(self._source, str(name)), origin.parent)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.symlink_to(link)
                elif origin.is_file():
                    if (size := origin.stat().st_size) > min(room, limits.FORK_EXTRA_FILE_BYTES):
                        raise BadData("it is past the limit on what a fork copies")
                    room -= size
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(origin, copy)
            except (BadData, PermissionError) as error:
                self._warnings.append(f"{name} was left out: {error}")
