"""`last`, wherever a command takes a session."""

import os
from collections.abc import Sequence
from typing import Any

from recorderd.audit import Demands
from recorderd.audit.collection.discovery import Within, require_listed, searched, storage_for
from recorderd.audit.packs.stores import is_url
from recorderd.cli.printing import say
from recorderd.datadir.projects import is_last, this_project
from recorderd.datadir.record_names import first_generation
from recorderd_format.errors import BadData
from recorderd_format.local_time import local_time
from recorderd_format.progress import with_progress


def with_last(named: Sequence[str], within: Within) -> list[str]:
    """`last` becomes a session's id, which stands for all its records."""
    return [first_generation(_latest(within)["session"]) if is_last(name) else name for name in named]


def record_or_last(name: str, within: Within) -> str:
    """`last` becomes one file: of a session that has several records, the latest."""
    return str(_latest(within)["file"]) if is_last(name) else name


def _latest(within: Within) -> dict[str, Any]:
    """The session of this project that was active last, or else of any. Says which it took."""
    from recorderd.fleet.index.filters import SessionFilter
    from recorderd.fleet.index.index import Index
    from recorderd.fleet.index.view import View

    def ask(view: View) -> tuple[dict[str, Any] | None, bool]:
        here = [*filter(this_project(), view.projects())]
        for projects in (here, []):
            wanted = SessionFilter(projects=projects, boundaries=False, exact_projects=True)
            rows = view.sessions(wanted, order="active", descending=True)
            if row := next((row for row in rows if row["session"] and row["started"]), None):
                return row, bool(projects)
        return None, False

    folder, row, is_here = searched(within), None, False
    if is_url(folder) or os.path.exists(folder):
        row, is_here = Index(folder, Demands()).read(ask, with_progress)
    if not row:
        require_listed(folder, storage_for([folder]))
        raise BadData(f"there is no session in {folder}, so none is the last")
    of = f" of {row['project']}" if row["project"] else ""
    other = " This folder's project has none." if of and not is_here else ""
    say(f"The last session{of} is {row['session']}, from {local_time(row['started_ms'])}.{other}", err=True)
    return row
