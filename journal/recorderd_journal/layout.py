"""Where a harness folder keeps its forks and trace folders, and how a run is found among them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from recorderd_format.errors import BadData
from recorderd_journal.folder import DEFAULT_TRACE_DIR, SUFFIX, StrPath, is_run_id

STATE = ".hiveloom"
FORKS = f"{STATE}/forks"
FORK_FILE = "fork.yaml"
CONTEXT_FILE = f"{STATE}/fork-context.json"
FORK_FILES = "files"  # in the fork of a runtime's session: the project

_DRAFT = ".draft-"


def original_harness(folder: Path) -> Path:
    """The harness that a fork stands in, or `folder` itself."""
    while folder.parent.match(FORKS):
        folder = folder.parents[2]
    return folder


def enclosing_harness(trace_dir: Path) -> Path | None:
    return trace_dir.parents[1] if trace_dir.parent.name == STATE else None


def original_trace_dir(trace_dir: Path) -> Path:
    """Forks share the index of the harness that they stand in."""
    harness = enclosing_harness(trace_dir)
    original = original_harness(harness) / STATE / trace_dir.name if harness else trace_dir
    return original if original.is_dir() else trace_dir


def fork_target(harness: Path, name: str) -> Path:
    """Every generation is a sibling under the original harness."""
    return inside(original_harness(harness.resolve()), FORKS) / fork_name(name)


def fork_name(name: str) -> str:
    if not re.fullmatch("[A-Za-z0-9._-]{1,64}", name) or not name.strip(".") or name.startswith(_DRAFT):
        raise BadData(f"{name!r} cannot name a fork: use 1 to 64 letters, digits and ._- (for a path, use --dir)")
    return name


def fork_transcript(fork: Path, session_id: str) -> Path:
    """The runtime's own account of the session that runs in a fork."""
    return fork / STATE / "session" / f"{session_id}{SUFFIX}"


def forks_of(harness: Path) -> list[Path]:
    found = original_harness(harness).glob(f"{FORKS}/*/{FORK_FILE}")
    return [path.parent for path in found if not path.parent.name.startswith(_DRAFT)]


def is_contained(relative: str) -> bool:
    path = PurePosixPath(relative)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts and relative.isprintable()


def inside(folder: Path, relative: str) -> Path:
    """Where `relative` really is. The one gate for a name that a journal or a fork supplies."""
    if not is_contained(relative):
        raise BadData(f"{relative!r} is no path inside {folder}")
    real = Path(os.path.realpath(folder / relative))
    if not real.is_relative_to(os.path.realpath(folder)):
        raise BadData(f"{folder / relative} leads out of {folder} through a symbolic link; put the real thing there")
    return real


def own_trace_dir(settings: Mapping[str, Any]) -> str:
    """Where in a fork its spills, notes and journals go: where its spec says, unless that is outside it."""
    named = logging.get("trace_dir") if isinstance(logging := settings.get("logging"), Mapping) else None
    return named if isinstance(named, str) and is_contained(named) and not named.startswith("~") else DEFAULT_TRACE_DIR


def trace_dir_of(folder: StrPath) -> Path:
    """The trace folder that a user means: a harness's own, or `folder` itself."""
    inner = Path(folder, DEFAULT_TRACE_DIR)
    return inner if inner.is_dir() else Path(folder)


def with_forks(trace_dir: StrPath) -> list[Path]:
    """A trace folder, then those of its harness's other arms: the original and each fork."""
    own = Path(trace_dir).absolute()
    if own.parts[-2:] != Path(DEFAULT_TRACE_DIR).parts:
        return [own]
    harness = original_harness(own.parents[1])
    others = [harness / DEFAULT_TRACE_DIR, *sorted(harness.glob(f"{FORKS}/*/{DEFAULT_TRACE_DIR}"))]
    return [own, *(other for other in others if other != own and other.is_dir())]


def find_run(run: str, *trace_dirs: StrPath) -> Path | None:
    """The journal that `run` names: a run id in one of the folders or their forks, or a file."""
    if is_run_id(run):
        for trace_dir in trace_dirs:
            for folder in with_forks(trace_dir):
                if (path := folder / (run + SUFFIX)).is_file():
                    return path
    return Path(run) if Path(run).is_file() else None
