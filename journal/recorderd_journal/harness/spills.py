"""Tool results too large for the model: stored whole, shown as a preview with a handle, and read back in parts."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from recorderd_durable import files
from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_journal.appender import timestamp
from recorderd_journal.folder import INHERITED_SPILLS
from recorderd_journal.harness.sidecar_files import Emit, Redact, read_verified, size_and_digest, to_bytes

HANDLE = re.compile("tr_[0-9a-f]{16}")
OPS = "lines (start, count), head (count), tail (count), grep (pattern, as plain text), count, sort, unique"
_MATCHES, _AROUND = 20, 120
_Size = Annotated[int, msgspec.Meta(ge=0)]


class ToolResults(msgspec.Struct):
    """A harness's `context.tool_results`. With `max_inline_bytes` at 0, nothing is spilled."""

    max_inline_bytes: _Size = limits.JOURNAL_INLINE_BYTES
    preview_head_bytes: _Size = 2048
    preview_tail_bytes: _Size = 1024


class Spills:
    """Stored text is redacted, and so is whatever the model is shown of it. A wrong call raises `BadData`."""

    def __init__(self, folder: Path, emit: Emit, redact: Redact, settings: ToolResults) -> None:
        self._folder, self._emit, self._redact = folder, emit, redact
        self.max_inline_bytes = settings.max_inline_bytes
        self._head = min(settings.preview_head_bytes, self.max_inline_bytes // 2)
        self._tail = min(settings.preview_tail_bytes, self.max_inline_bytes // 4)
        self._held: dict[str, tuple[Path, Mapping[str, Any]]] = {}

    @property
    def handles(self) -> list[str]:
        return list(self._held)

    def inherit(self, manifests: Iterable[Mapping[str, Any]]) -> None:
        """Grant what a fork holds, where it matches its manifest."""
        missing = []
        for manifest in manifests:
            handle = str(manifest.get("handle"))
            path = self._folder.with_name(INHERITED_SPILLS) / f"{handle}.txt"
            try:
                if HANDLE.fullmatch(handle):
                    read_verified(path, manifest)
                    self._held[handle] = path, manifest
            except BadData:
                missing.append(handle)
        if self._held or missing:
            self._emit("spill_inherited", {}, {"handles": self.handles, **({"missing": missing} if missing else {})})

    def fit(self, text: str, name: str, origin: Mapping[str, str]) -> str:
        """What the model should be shown: `text` if it is small enough, else a preview."""
        if not 0 < self.max_inline_bytes < len(to_bytes(text)):
            return text
        data = to_bytes(self._redact(text))  # before the cuts, which could split a secret
        if len(data) <= self.max_inline_bytes:
            return data.decode()
        handle, sizes = f"tr_{os.urandom(8).hex()}", size_and_digest(data)
        path = self._folder / f"{handle}.txt"
        about = {"handle": handle, "run_id": self._folder.name, "tool": name, **sizes, "created_at": timestamp()}
        about |= {key: value for key, value in origin.items() if key != "id"}
        files.make_dir(self._folder)
        files.replace(path, data)
        files.replace(path.with_suffix(".json"), json.dumps(about).encode())
        self._held[handle] = path, sizes
        head, tail = _whole(data[: self._head]), _whole(data[len(data) - self._tail :])
        shown = len(head.encode())
        omitted = len(data) - shown - len(tail.encode())
        self._emit("tool_spilled", {}, {**origin, "name": name, "handle": handle, **sizes, "omitted_bytes": omitted})
        notice = (
            f"[{omitted} of {len(data)} bytes are left out here, from offset {shown}. "
            f"To see them, call read_tool_result or search_tool_result with handle={handle}]"
        )
        return f"{head}\n\n{notice}\n\n{tail}"

    def _data(self, handle: str) -> bytes:
        if handle not in self._held:
            raise BadData(f"this run holds no result with the handle {handle!r}")
        return read_verified(*self._held[handle])

    def read(self, handle: str, offset: int = 0, limit: int = 4096) -> str:
        """The characters that start within the range, so that ranges which adjoin lose and repeat nothing."""
        if offset < 0 or limit < 1:
            raise BadData("offset starts at 0, and limit at 1")
        data = self._data(handle)
        end = offset + min(limit, self.max_inline_bytes or limit)
        while end < len(data) and data[end] & 0xC0 == 0x80:
            end += 1
        return _whole(data[offset:end])

    def search(self, handle: str, query: str) -> str:
        if not query:
            raise BadData("the query is empty")
        data = self._data(handle)
        matches = re.finditer(re.escape(to_bytes(query)), data, re.IGNORECASE)
        found = [
            f"offset {match.start()}: {_whole(data[max(0, match.start() - _AROUND) : match.start() + 2 * _AROUND])}"
            for _, match in zip(range(_MATCHES), matches, strict=False)
        ]
        return "\n".join([*found, "(more matches follow)"] if next(matches, None) else found) or "no match"

    def transform(self, handle: str, op: str, start: int = 1, count: int = 200, pattern: str = "") -> str:
        """A result that is itself too large becomes a stored result of its own."""
        if start < 1 or count < 1:
            raise BadData("start and count begin at 1")
        lines = self._data(handle).decode().removesuffix("\n").split("\n")
        ops = {
            "lines": lambda: lines[start - 1 : start - 1 + count],
            "head": lambda: lines[:count],
            "tail": lambda: lines[-count:],
            "grep": lambda: [line for line in lines if pattern in line],
            "count": lambda: [str(sum(pattern in line for line in lines))],
            "sort": lambda: sorted(lines),
            "unique": lambda: list(dict.fromkeys(lines)),
        }
        if op not in ops:
            raise BadData(f"op is one of: {OPS}")
        return self.fit("\n".join(ops[op]()), "transform_result", {"derived_from": handle, "op": op})


def _whole(data: bytes) -> str:
    """Without the parts of characters that a cut left at either end."""
    return data.decode(errors="ignore")
