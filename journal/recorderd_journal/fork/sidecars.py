"""A run's sidecar files, its spilled results and notes: replayed from its events, and copied into a fork."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from recorderd_durable import files
from recorderd_format.errors import BadData
from recorderd_journal.folder import INHERITED_NOTES, INHERITED_SPILLS, REDACTED, SPILL
from recorderd_journal.harness import notes, spills
from recorderd_journal.harness.sidecar_files import read_verified, size_and_digest, to_bytes
from recorderd_journal.harness.spec import listed
from recorderd_journal.layout import inside

Manifest = dict[str, Any]

SIDECAR_EVENTS = frozenset(("tool_spilled", "spill_inherited", "note_written", "note_deleted", "notes_inherited"))


class SidecarKind(NamedTuple):
    noun: str
    key: str  # of a manifest
    pattern: re.Pattern[str]
    own: str  # its folder within a run's store
    inherited: str  # its folder in a fork

    def is_name(self, name: object) -> bool:
        return isinstance(name, str) and bool(self.pattern.fullmatch(name))

    def refusal(self, name: object) -> BadData:
        return BadData(f"{name!r} is no valid {self.key} for a {self.noun}, and could lead out of the fork")

    def inherited_file(self, trace_dir: Path, name: object) -> Path:
        if not self.is_name(name):
            raise self.refusal(name)
        return inside(trace_dir, f"{SPILL}/{self.inherited}/{name}.txt")


SPILLS = SidecarKind("spilled result", "handle", spills.HANDLE, ".", INHERITED_SPILLS)
NOTES = SidecarKind("note", "name", notes.NAME, "notes", INHERITED_NOTES)
Manifests = dict[SidecarKind, list[Manifest]]


class Sidecars:
    """By name, the last event or manifest that declared each."""

    def __init__(self, lineage: object = None) -> None:
        self.held: dict[SidecarKind, dict[str, Mapping[str, Any]]] = {SPILLS: {}, NOTES: {}}
        self._lineage = lineage
        self._inherited_spills: set[str] = set()
        self._refusal: BadData | None = None

    def apply(self, event_type: str, payload: Mapping[str, Any]) -> None:
        if event_type == "tool_spilled":
            self._hold(SPILLS, payload.get("handle"), payload)
        elif event_type == "note_written":
            self._hold(NOTES, payload.get("name"), payload)
        elif event_type == "note_deleted":
            self.held[NOTES].pop(str(payload.get("name")), None)
        elif event_type == "spill_inherited":
            self._inherit(SPILLS, listed(payload, "handles"), listed(self._lineage, "spill_manifest"))
            self._inherited_spills.update(map(str, listed(payload, "handles")))
        else:
            declared = listed(self._lineage, "notes_manifest") + listed(payload, "notes")
            self._inherit(NOTES, listed(payload, "names"), declared)

    def _inherit(self, kind: SidecarKind, names: list[Any], manifests: list[Any]) -> None:
        declared = {str(manifest.get(kind.key)): manifest for manifest in manifests if isinstance(manifest, dict)}
        for name in names:
            self._hold(kind, name, declared.get(str(name), {}))

    def _hold(self, kind: SidecarKind, name: Any, declared: Mapping[str, Any]) -> None:
        if kind.is_name(name):
            self.held[kind][name] = declared
        elif name != REDACTED:
            self._refusal = kind.refusal(name)

    def manifest(self, kind: SidecarKind, name: str) -> Manifest:
        declared = self.held[kind].get(name, {})
        return {kind.key: name, "sha256": declared.get("sha256"), "bytes": declared.get("bytes")}

    def to_carry(self, context: str) -> dict[SidecarKind, list[str]]:
        """Every note, and the results that were inherited or that the context or a note still quotes."""
        if self._refusal:
            raise self._refusal
        texts = [context, *(str(note.get("content")) for note in self.held[NOTES].values())]
        quoted = {handle for text in texts for handle in spills.HANDLE.findall(text)} if self.held[SPILLS] else set()
        wanted = quoted | self._inherited_spills
        return {SPILLS: [handle for handle in self.held[SPILLS] if handle in wanted], NOTES: sorted(self.held[NOTES])}

    def carry(self, kind: SidecarKind, names: Iterable[str], run_id: str, source: Path, target: Path) -> list[Manifest]:
        """Copy from one trace folder to another. Returns the manifests of those that were found unchanged."""
        carried = []
        for name in names:
            manifest = self.manifest(kind, name)
            if (data := self._bytes(kind, name, run_id, source)) is not None:
                path = kind.inherited_file(target, name)
                files.make_dir(path.parent)
                files.replace(path, data)
                if kind is SPILLS:
                    files.replace(path.with_suffix(".json"), json.dumps(manifest).encode())
                carried.append(manifest)
        return carried

    def _bytes(self, kind: SidecarKind, name: str, run_id: str, source: Path) -> bytes | None:
        declared = self.held[kind][name]
        # The journal first: the file holds a note as the run left it, not as it was at the fork point.
        content = declared.get("content")
        if isinstance(content, str) and size_and_digest(data := to_bytes(content)).items() <= declared.items():
            return data
        for path in _candidate_paths(kind, name, run_id, source):
            with suppress(BadData):
                return read_verified(path, declared)
        return None


def _candidate_paths(kind: SidecarKind, name: str, run_id: str, trace_dir: Path) -> Iterator[Path]:
    yield inside(trace_dir, f"{SPILL}/{run_id}/{kind.own}/{name}.txt")
    yield kind.inherited_file(trace_dir, name)
    for path in trace_dir.glob(f"{SPILL}/*/{kind.own}/{name}.txt"):  # an ancestor's, where journals were gathered
        yield inside(trace_dir, str(path.relative_to(trace_dir)))
