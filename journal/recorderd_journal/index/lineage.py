"""A run's family: its ancestors, the runs resumed from it, and the forks that still wait."""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from recorderd_format.errors import BadData
from recorderd_journal import layout
from recorderd_journal.harness.fork_file import ForkFile
from recorderd_journal.index.database import IndexDatabase
from recorderd_journal.index.divergence import divergence, session_divergence
from recorderd_journal.index.run_rows import Row
from recorderd_journal.index.schema import PARTS, RUN_COLUMNS

_DETAILS = {"verifications": "verifications", "guardrail_triggers": "guardrails", "friction": "friction"}  # to tables
_NODE = ("run_id", "status", "harness_version_hash", "model_path", "lineage_kind", "forked_at_seq", "trace_pruned_at")


def run_details(db: IndexDatabase, run_id: str) -> Row | None:
    found = db.rows(
        f"SELECT {RUN_COLUMNS}, id, steps FROM runs JOIN texts ON run = id WHERE run_id = :run_id", run_id=run_id
    )
    if not found:
        return None
    run = found[0]
    number, steps = run.pop("id"), run.pop("steps")
    for name, table in _DETAILS.items():
        columns = ", ".join(column for column in PARTS[table] if column != "signature")
        run[name] = db.rows(f"SELECT {columns} FROM {table} WHERE run = :run ORDER BY rowid", run=number)
    for row in run["friction"]:
        row["recovered"] = bool(row["recovered"])
    return {**run, "steps": json.loads(steps)}


def lineage(db: IndexDatabase, run_id: str) -> Row:
    """`tree` is the whole family, parents before children, each with its `depth`."""
    run = run_details(db, run_id)
    if run is None:
        raise BadData(f"there is no run '{run_id}' in {db.trace_dir}; name its folder with --trace-dir")
    ancestors, oldest, seen = [], run, {run_id}
    while (parent_id := oldest["parent_run_id"]) and parent_id not in seen:
        seen.add(parent_id)
        parent = run_details(db, parent_id)
        ancestors.append(parent or {"run_id": parent_id, "missing": True})
        if parent is None:
            break
        oldest = parent
    children = _children(db, run_id)
    return {"run": run, "ancestors": ancestors, "forks": children, "children": children, "tree": _tree(db, oldest)}


def _children(db: IndexDatabase, run_id: str, columns: str = RUN_COLUMNS) -> list[Row]:
    return db.rows(
        f"SELECT {columns} FROM runs JOIN texts ON run = id WHERE parent_run_id = :run_id ORDER BY started_at, run_id",
        run_id=run_id,
    )


def _tree(db: IndexDatabase, root: Row) -> list[Row]:
    forks = _forks_by_parent(db)
    nodes, seen = [], {root["run_id"]}
    waiting: list[tuple[Row, Row | None]] = [({**_node(root, 0), "directory": None, "diverged": None}, root)]
    while waiting:
        node, run = waiting.pop()
        nodes.append(node)
        if run is None:
            continue
        depth, folders = node["depth"] + 1, forks[run["run_id"]]
        if not node["depth"] and not node["model_path"]:  # a runtime's session states none
            ran = (fork.parent_model for fork in folders.values() if fork.session and fork.parent_model)
            node["model_path"] = next(ran, "")
        below: list[tuple[Row, Row | None]] = []
        for child in _children(db, run["run_id"], "runs.*"):
            if child["run_id"] not in seen:
                seen.add(child["run_id"])
                arm = {"directory": _folder_of(child, folders), "diverged": _diverged(run, child)}
                below.append(({**_node(child, depth), **arm}, child))
        resumed = {arm["directory"] for arm, _ in below}
        below += [(_unresumed(name, fork, depth), None) for name, fork in folders.items() if name not in resumed]
        waiting += reversed(below)
    return nodes


def _node(run: Row, depth: int) -> Row:
    return {"depth": depth, "parent_run_id": run["parent_run_id"], **{name: run[name] for name in _NODE}}


def _unresumed(folder: str, fork_file: ForkFile, depth: int) -> Row:
    override = fork_file.model_override or {}
    arm = dict.fromkeys(_NODE) | {
        "parent_run_id": fork_file.parent_run_id,
        "status": "not_resumed",
        "harness_version_hash": fork_file.harness_version_hash,
        "model_path": f"{override.get('provider')}:{override.get('model')}".lstrip(":") if override else "",
        "lineage_kind": "fork",
        "forked_at_seq": fork_file.at_seq,
    }
    return {**_node(arm, depth), "directory": folder, "diverged": None}


def _forks_by_parent(db: IndexDatabase) -> dict[str, dict[str, ForkFile]]:
    far = [Path(row["folder"]) for row in db.rows("SELECT folder FROM far_forks")]
    harnesses = [*far, *filter(None, [layout.enclosing_harness(db.trace_dir)])]
    forks: dict[str, dict[str, ForkFile]] = defaultdict(dict)
    for folder in sorted({*far, *(fork for harness in harnesses for fork in layout.forks_of(harness))}):
        with suppress(BadData, OSError):  # deleted, or no fork any more
            fork_file = ForkFile.load(folder)
            forks[fork_file.parent_run_id][str(folder)] = fork_file
    return forks


def _folder_of(run: Row, folders: dict[str, ForkFile]) -> str | None:
    """The fork that a run was resumed in, which is where its journal is or was, unless it is a runtime's session."""
    for folder, fork in folders.items():
        if fork.session and fork.session.id == run["run_id"]:
            return folder
    return next((str(folder) for folder in Path(run["trace_dir"]).parents if str(folder) in folders), None)


def _diverged(parent: Row, child: Row) -> Row | None:
    if child["lineage_kind"] != "fork" or not parent["trace_path"] or not child["trace_path"]:
        return None
    if found := session_divergence(parent["trace_path"], child["trace_path"]):
        return found
    return divergence(parent["trace_path"], child["forked_at_seq"] or 0, child["trace_path"])
