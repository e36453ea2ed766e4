"""State that one hook process keeps for the next of its session, in a folder for each session."""

from __future__ import annotations

import os
import time

from recorderd_format import limits, names
from recorderd_format.limits import PATH_CHARS
from recorderd_hook.choices import contents
from recorderd_hook.describe import digest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from recorderd_hook.event import Event

_LATEST = "latest-session"
_MOST_NAMES = 8192
_EVICTION_SECONDS = 0.05


def folder_of(event: Event, hook_dir: str) -> str:
    session = event.get("session_id")
    return f"{hook_dir}/sessions/{digest(session if isinstance(session, str) else '')[:32]}"


def names_in(folder: str) -> list[str]:
    """No more than hooks leave there: the agent could fill the folder, to keep them from reporting."""
    with os.scandir(folder) as entries:
        return [entry.name for entry, _ in zip(entries, range(_MOST_NAMES), strict=False)]


def prepare(folder: str) -> None:
    """Make a session's folder, and evict the oldest sessions when there are too many."""
    if os.path.isdir(folder):
        return
    from recorderd_durable.files import make_dir

    sessions = os.path.dirname(folder)
    make_dir(sessions)
    known = names_in(sessions)
    if len(known) >= limits.REMEMBERED_SESSIONS:
        _evict_older_half([f"{sessions}/{name}" for name in known])
    os.makedirs(folder, 0o700, exist_ok=True)
    if _is_sandbox_folder(os.path.dirname(sessions)):  # or the daemon's user could not remove them when it closes
        for ours in (sessions, folder):
            if os.stat(ours).st_uid == os.geteuid():
                os.chmod(ours, 0o777)


def _is_sandbox_folder(hook_dir: str) -> bool:
    """Another user's, sticky, and either closed to strangers or theirs to write in already."""
    status = os.stat(hook_dir)
    return status.st_uid != os.geteuid() and status.st_mode & 0o1007 in (0o1000, 0o1007)


def _evict_older_half(folders: list[str]) -> None:
    try:
        oldest, until = sorted(folders, key=os.path.getmtime), time.process_time() + _EVICTION_SECONDS
        for folder in oldest[: len(folders) // 2]:
            for name in names_in(folder):
                if time.process_time() > until:
                    return
                os.unlink(f"{folder}/{name}")
            os.rmdir(folder)
    except OSError:
        pass  # another hook is at the same work


def latest_session(hook_dir: str) -> str:
    """The id of the session of Gemini CLI or Codex CLI that last had an event here; empty if none has."""
    try:
        return contents(f"{hook_dir}/{_LATEST}", os.O_NOFOLLOW)[: limits.GATEWAY_ID_CHARS].decode(errors="replace")
    except OSError:
        return ""


def note_latest(event: Event, hook_dir: str) -> None:
    """For the gateway, where a request names no session."""
    session = event.get("session_id")
    if names.is_identifier(session) and session != latest_session(hook_dir):
        from recorderd_durable.files import replace

        replace(f"{hook_dir}/{_LATEST}", str(session).encode())


def project_of(event: Event, hook_dir: str) -> str:
    """The folder in which the session started; empty if unknown. A later `cwd` is the agent's choice."""
    folder = folder_of(event, hook_dir)
    path = f"{folder}/project"
    starts = event.get("hook_event_name") == names.SESSION_START and event.get("source") in ("startup", "resume")
    try:
        if not starts:
            try:
                project = contents(path, os.O_NOFOLLOW)[: 4 * PATH_CHARS].decode()
                os.utime(folder)  # a session in use is not among the oldest
                return project
            except FileNotFoundError:
                pass
        from recorderd_durable.files import replace

        cwd = event.get("cwd")
        if not isinstance(cwd, str) or not cwd.startswith("/") or len(cwd) > PATH_CHARS:
            return ""
        prepare(folder)
        replace(path, cwd.encode())
    except (OSError, UnicodeError):
        return ""
    return cwd
