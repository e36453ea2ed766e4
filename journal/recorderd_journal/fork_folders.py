"""The forks of a trace folder's runs, and what each holds of its parent. For retention, so without YAML or msgspec."""

import re
from pathlib import Path
from typing import NamedTuple

from recorderd_journal import layout
from recorderd_journal.folder import DEFAULT_TRACE_DIR, INHERITED_NOTES, INHERITED_SPILLS, ROOT_MARKER, SPILL
from recorderd_journal.index import index_log

_PARENT = re.compile(rb"""^parent_run_id:\s*['"]?([A-Za-z0-9._-]+)""", re.MULTILINE)


class ForkFolder(NamedTuple):
    folder: Path
    trace_dir: Path
    parent_run_id: str

    def copied_prefix(self) -> list[Path]:
        """The parent's conversation, stored results and notes. Nothing that a link leads to."""
        inherited = (self.trace_dir / SPILL / name for name in (INHERITED_SPILLS, INHERITED_NOTES))
        paths = (*inherited, self.folder / layout.CONTEXT_FILE)
        return [path for path in paths if path.exists() and path.resolve() == path]


def forks_below(trace_dir: Path) -> list[ForkFolder]:
    """Every generation, beside the harness or made elsewhere. A fork's own folder has no say over its siblings."""
    trace_dir = trace_dir.resolve()
    harness = layout.enclosing_harness(trace_dir)
    if harness and layout.original_harness(harness) != harness:
        return []
    found: dict[Path, ForkFolder] = {}
    waiting = [trace_dir]
    while waiting:
        parent = waiting.pop()
        for folder, own in _candidates(parent):
            fork_file = folder / layout.FORK_FILE
            is_plain = own.resolve() == own and own.is_relative_to(folder) and own != trace_dir
            if own not in found and is_plain and fork_file.is_file():
                if named := _PARENT.search(fork_file.read_bytes()):
                    found[own] = ForkFolder(folder, own, named[1].decode())
                    waiting.append(own)
    return list(found.values())


def _candidates(trace_dir: Path) -> list[tuple[Path, Path]]:
    named = [(Path(fork["folder"]), Path(fork["trace_dir"])) for fork in index_log.values(trace_dir, "fork")]
    far = [(folder, own) for folder, own in named if (own / ROOT_MARKER).is_file()]
    harness = layout.enclosing_harness(trace_dir)
    if not harness or harness / DEFAULT_TRACE_DIR != trace_dir or layout.original_harness(harness) != harness:
        return far
    return [*far, *((folder, folder / DEFAULT_TRACE_DIR) for folder in sorted(layout.forks_of(harness)))]
