"""The hook's side of a snapshot: it starts the worker, waits no longer than it may, and drafts the journal's event."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`
import _thread
import os
import select
import sys
import time

from recorderd_durable import files
from recorderd_format import limits, names
from recorderd_format.canonical import canonical, parse
from recorderd_format.errors import BadData
from recorderd_journal import folder
from recorderd_journal.hook_events import identifier
from recorderd_journal.snapshots.events import EDITORS, OUTCOMES, SNAPSHOT
from recorderd_journal.snapshots.repository import USERS_VARIABLES
from recorderd_journal.snapshots.store import store_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from recorderd_journal.appender import Draft

_LATEST = "snapshot"  # in a run's store: what the next is compared with
_MOST_CALLS = 100  # remembered as under way; one that is denied never ends


def worker_command() -> list[str]:
    """With the same code as here, whatever a project's variables say."""
    packages = (sys.modules[f"recorderd_{name}"].__path__[0] for name in ("journal", "durable", "format"))
    return [sys.executable, *worker_options(sorted(set(map(os.path.dirname, packages))))]


def worker_options(folders: list[str]) -> list[str]:
    code = f"import sys; sys.path += {folders!a}; from recorderd_journal.snapshots.worker import main; main()"
    return ["-I", "-S", "-c", code]


def worker_for(
    trace_dir: str, run_id: str, root: str, own: list[str], environment: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The command that takes one snapshot, and its variables. Raises `BadData` for a folder that is no project."""
    trace_dir, home = os.path.realpath(trace_dir), os.path.realpath(environment.get("HOME") or "/")
    if root == trace_dir or f"{home}/".startswith(root.rstrip("/") + "/"):
        what = "the journal's folder" if root == trace_dir else "the home folder, or holds it"
        raise BadData(f"the project is {what}")
    variables = {name: environment[name] for name in (*USERS_VARIABLES, "PATH") if name in environment}
    return [*worker_command(), trace_dir, root, run_id, *map(os.path.realpath, own)], variables


class Taken:
    """The snapshot for one event, or why there is none. `own` are the recorder's folders, which it leaves out."""

    def __init__(self, trace_dir: str, run_id: str, root: str, own: list[str], environment: Mapping[str, str]) -> None:
        self._latest = os.path.join(folder.run_store(trace_dir, run_id), _LATEST)
        self._root, self._next = root, b""
        try:
            self._answer = _ask(*worker_for(trace_dir, run_id, root, own, environment))
        except (OSError, BadData) as error:
            self._answer = {"gap": str(error)}

    def draft(self, event: Mapping[str, Any]) -> Draft:
        """Under the journal's lock, and only for an event that it will get."""
        answer = self._answer
        metadata = {
            "event": event["hook_event_name"],
            "call": identifier(event, "tool_use_id"),
            "tool": identifier(event, "tool_name"),
            "store": store_name(self._root),
        }
        if "gap" in answer:
            metadata["taken"] = time.time_ns() // 1000
            return SNAPSHOT, {"root": self._root, "gap": answer["gap"]}, metadata
        metadata |= {name: answer[name] for name in ("tree", "left_out", "taken", "folder", "head", "processes")}
        if answer["staged"]:
            metadata["staged"] = answer["staged"]
        latest = self._read_latest(metadata["store"])
        metadata["changed"] = answer["tree"] != latest["tree"]
        if answer["taken"] > latest["taken"]:  # of parallel hooks, the later may have come here first
            latest |= {"tree": answer["tree"], "taken": answer["taken"]}
        if commits := self._commits(metadata, latest["calls"]):
            metadata["commits"] = commits
        self._next = canonical(latest)
        content = {"root": self._root, "branch": answer["branch"], "git_dir": answer["git_dir"]}
        return SNAPSHOT, content | self._edited(event), metadata

    def _edited(self, event: Mapping[str, Any]) -> dict[str, str]:
        """The one file that an editing tool is about to change."""
        given = event.get("tool_input")
        if event["hook_event_name"] != names.PRE_TOOL_USE or identifier(event, "tool_name") not in EDITORS:
            return {}
        path = (given.get("file_path") or given.get("notebook_path")) if isinstance(given, dict) else None
        # A runtime has rules of its own for a relative path, a `~`, and blanks around a name.
        if not isinstance(path, str) or not path.startswith("/") or path != path.strip() or not path.isprintable():
            return {}
        path = os.path.relpath(os.path.realpath(path), self._root)
        return {} if path.endswith(".gitignore") else {"edits": path}  # that one changes which files are kept

    def remember(self) -> None:
        """Last of all, under the lock. If this hook fails before, the next snapshot gets the line in the record."""
        if self._next:
            try:
                flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
                with open(os.open(self._latest, flags, 0o600), "wb") as file:
                    file.write(self._next)
            except OSError:
                pass  # the journal has this snapshot, so the record must still hear of it

    def _commits(self, metadata: dict[str, Any], calls: list[list[str]]) -> list[str]:
        """Those made since the call began. `calls` are those under way, each with the reflog's mark at its start."""
        reflog = [["", ""], *self._answer["reflog"]]
        if metadata["event"] == names.PRE_TOOL_USE and metadata["tool"] not in EDITORS:
            calls[:] = [*calls[-_MOST_CALLS:], [metadata["call"], reflog[-1][0]]]
        elif metadata["event"] in OUTCOMES and (since := [mark for call, mark in calls if call == metadata["call"]]):
            calls[:] = [entry for entry in calls if entry[0] != metadata["call"]]
            if places := [place for place, (mark, _) in enumerate(reflog) if mark == since[-1]]:
                return [commit for _, commit in reflog[places[-1] + 1 :] if commit][-limits.SNAPSHOT_COMMITS :]
        return []

    def _read_latest(self, store: str) -> dict[str, Any]:
        """It is not synced: to lose it costs one more line in the record."""
        try:
            latest: dict[str, Any] = files.read_file(self._latest, limits.MIB, parse)
        except (OSError, BadData):
            latest = {}
        return latest if latest.get("store") == store else {"store": store, "tree": "", "taken": 0, "calls": []}


def _ask(command: list[str], environment: dict[str, str]) -> dict[str, Any]:
    """The worker holds none of the hook's pipes, since a runtime waits for whoever does."""
    deadline = time.monotonic() + limits.SNAPSHOT_WAIT_SECONDS
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as pipe:
        streams: list[Any] = [(os.POSIX_SPAWN_OPEN, n, os.devnull, os.O_RDWR, 0) for n in (0, 2)]
        streams.append((os.POSIX_SPAWN_DUP2, writing, 1))
        try:
            worker = os.posix_spawn(
                sys.executable, command, environment, file_actions=streams, setpgroup=0, setsigdef=[_signal.SIGTERM]
            )
        finally:
            os.close(writing)
        _thread.start_new_thread(os.waitpid, (worker, 0))
        waiting, text = select.poll(), b""
        waiting.register(pipe)
        while waiting.poll(max(0, 1000 * (deadline - time.monotonic()))):
            if not (more := pipe.read(limits.MIB)):
                return parse(text) if text.endswith(b"}") else {"gap": "it was stopped halfway"}
            text += more
    return {"gap": f"it took more than {limits.SNAPSHOT_WAIT_SECONDS} s"}
