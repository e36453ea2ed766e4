"""A trace folder's layout. The hook imports this."""

import os

from recorderd_durable import files, lock
from recorderd_durable.paths import JOURNAL_MARKER
from recorderd_format.errors import BadData

StrPath = str | os.PathLike[str]

DEFAULT_TRACE_DIR = ".hiveloom/traces"
SUFFIX = ".jsonl"
SPILL = "spill"  # holds a folder for each run: its spilled results, its notes, and what hooks share
INHERITED_SPILLS, INHERITED_NOTES = "inherited", "notes-inherited"  # a fork's, which stand beside the runs' own
RULES = "rules.json"
ROOT_MARKER = JOURNAL_MARKER
ROOT_MARKER_TEXT = b"hiveloom-trace-root-v1\n"
REDACTED = "[REDACTED]"

_ALPHANUMERIC = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"


def is_run_id(text: object) -> bool:
    return (
        isinstance(text, str)
        and 0 < len(text) <= 128
        and text[0] in _ALPHANUMERIC
        and not text.strip(_ALPHANUMERIC + "._-")
        and text not in (INHERITED_SPILLS, INHERITED_NOTES)
    )


def run_path(trace_dir: StrPath, run_id: str) -> str:
    if not is_run_id(run_id):
        raise BadData(f"{run_id!r} is no run id: use up to 128 letters, digits and ._-, a letter or digit first")
    return os.path.join(trace_dir, run_id + SUFFIX)


def run_store(trace_dir: StrPath, run_id: str) -> str:
    """The folder of what is kept beside a run's journal, and pruned with it."""
    return os.path.join(trace_dir, SPILL, run_id)


def make_trace_dir(trace_dir: StrPath) -> None:
    marker = os.path.join(trace_dir, ROOT_MARKER)
    hide_from_git(trace_dir)
    if not os.path.lexists(marker):
        if not os.path.isdir(trace_dir):  # one that the user made may hold more than journals
            _ignore_all(trace_dir)
        files.create(marker, ROOT_MARKER_TEXT)


def hide_from_git(path: StrPath) -> None:
    """Keep `git add -A` from staging the `.hiveloom` folder that `path` is in, with its prompts and results."""
    above, state, _ = f"{os.path.abspath(path)}/".rpartition("/.hiveloom/")
    if state and not os.path.lexists(f"{above}{state}.gitignore"):
        try:
            _ignore_all(above + state)
        except PermissionError:  # only a folder in it is this user's
            pass


def _ignore_all(folder: StrPath) -> None:
    files.make_dir(folder)
    files.create(os.path.join(folder, ".gitignore"), b"*\n", 0o644)


def is_being_written(path: StrPath) -> bool:
    """Whether a writer has the journal open now. Hooks hold theirs only while they add to it."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        lock.take(descriptor)
    except lock.Busy:
        return True
    finally:
        os.close(descriptor)
    return False
