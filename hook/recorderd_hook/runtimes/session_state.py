"""State that one hook process keeps for the next of its session, in a folder for each session."""

from __future__ import annotations

import os

from recorderd_format import names
from recorderd_hook.describe import digest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from recorderd_hook.event import Event


def folder_of(event: Event, hook_dir: str) -> str:
    session = event.get("session_id")
    return f"{hook_dir}/sessions/{digest(session if isinstance(session, str) else '')[:32]}"


def prepare(folder: str) -> None:
    """Make a session's folder, and evict the oldest sessions when there are too many."""
    if os.path.isdir(folder):
        return
    from recorderd_durable.files import make_dir
    from recorderd_format.limits import REMEMBERED_SESSIONS

    sessions = os.path.dirname(folder)
    make_dir(sessions)
    known = os.listdir(sessions)
    if len(known) >= REMEMBERED_SESSIONS:
        _evict_older_half([f"{sessions}/{name}" for name in known])
    os.makedirs(folder, 0o700, exist_ok=True)


def _evict_older_half(folders: list[str]) -> None:
    try:
        for folder in sorted(folders, key=os.path.getmtime)[: len(folders) // 2]:
            for name in os.listdir(folder):
                os.unlink(f"{folder}/{name}")
            os.rmdir(folder)
    except OSError:
        pass  # another hook is at the same work


def project_of(event: Event, hook_dir: str) -> str:
    """The folder in which the session started; empty if unknown. A later `cwd` is the agent's choice."""
    folder = folder_of(event, hook_dir)
    path = f"{folder}/project"
    starts = event.get("hook_event_name") == names.SESSION_START and event.get("source") in ("startup", "resume")
    try:
        if not starts:
            try:
                with open(path, "rb", buffering=0) as file:
                    project = file.read().decode()
                os.utime(folder)  # a session in use is not among the oldest
                return project
            except FileNotFoundError:
                pass
        from recorderd_durable.files import replace
        from recorderd_format.limits import PATH_CHARS

        cwd = event.get("cwd")
        if not isinstance(cwd, str) or not cwd.startswith("/") or len(cwd) > PATH_CHARS:
            return ""
        prepare(folder)
        replace(path, cwd.encode())
    except (OSError, UnicodeError):
        return ""
    return cwd
