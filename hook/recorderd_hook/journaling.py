"""Keeps an event's content in its session's journal. Each hook is a new process, and several may run at once."""

from __future__ import annotations

import _thread
import os
import sys

from recorderd_durable import files
from recorderd_durable.linefile import LineFile
from recorderd_format import limits, names
from recorderd_format.canonical import canonical
from recorderd_format.fingerprint import Fingerprinter
from recorderd_hook.describe import UNKNOWN, fingerprinted
from recorderd_journal import folder, hook_events
from recorderd_journal.appender import GAP, Appender
from recorderd_journal.redaction.redactor import Redactor
from recorderd_journal.redaction.seen_secrets import SeenSecrets
from recorderd_journal.rules import Redaction, read_rules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_hook.event import Event
    from recorderd_hook.settings import HookSettings
    from recorderd_journal.appender import Draft

_SEEN_SECRETS = "met"


def journal_event(event: Event, settings: HookSettings, fingerprinter: Fingerprinter | None) -> list[Event]:
    """Returns the events to deliver before this one. With a bad rule it raises, and nothing is written."""
    trace_dir, name = settings.journal, event.get("hook_event_name")
    redaction, retention = read_rules(trace_dir)
    run_id = hook_events.run_id_for(event.get("session_id") or UNKNOWN)
    envelope = {"run_id": run_id, "harness_name": settings.runtime, "harness_id": "", "harness_version_hash": ""}
    store = folder.run_store(trace_dir, run_id)
    is_last = name == names.SESSION_END
    draft = _finished(event, settings) if is_last else hook_events.draft(event, fingerprinted(event), fingerprinter)
    folder.make_trace_dir(trace_dir)
    with _locked(folder.run_path(trace_dir, run_id)) as file:
        seen = _load_seen(store)
        appender = Appender(file, envelope, Redactor(redaction or Redaction(), seen), canonical)
        torn = appender.resume()
        drafts = [] if appender.lines else [_started(event, settings)]
        drafts += [(GAP, {}, {"torn_bytes": torn})] if torn else []
        drafts.append(draft)
        events = appender.redact(drafts)
        if seen and seen.unsaved:
            _keep(seen, store)
        appender.append(events, sync=name in hook_events.VOUCHED_AT)
    if is_last and retention:
        _prune_later(trace_dir, run_id)
    if name not in hook_events.VOUCHED_AT:
        return []
    head: Any = hook_events.head_event(event.get("session_id"), appender.vouched())
    return [head]


def _locked(path: str) -> LineFile:
    while True:
        file = LineFile(path, wait=limits.JOURNAL_LOCK_SECONDS)
        if file.status().st_nlink:
            return file
        file.close()  # it was pruned while we waited


def _started(event: Event, settings: HookSettings) -> Draft:
    model, resumed = hook_events.identifier(event, "model"), event.get("source") == "resume"
    own = {"input": "", "policy": hook_events.HOOKS, "model": model, "provider": settings.runtime, "resumed": resumed}
    return "run_started", {}, own


def _finished(event: Event, settings: HookSettings) -> Draft:
    """Only the Python API says whether its session did the job: it gives its status as the reason."""
    _, content, own = hook_events.draft(event, {}, None)
    reason = hook_events.identifier(event, "reason")
    status, reason = (
        (reason, "") if settings.runtime == hook_events.PYTHON_API and reason else (hook_events.ENDED, reason)
    )
    return "run_finished", content, {**own, "status": status, "reason": reason}


def _load_seen(store: str) -> SeenSecrets:
    try:
        with open(os.path.join(store, _SEEN_SECRETS), "rb", buffering=0) as file:
            return SeenSecrets(file.read().rpartition(b"\n")[0])
    except FileNotFoundError:
        return SeenSecrets()


def _keep(seen: SeenSecrets, store: str) -> None:
    """On disk before the line is, or after a crash the next hook could let a secret through."""
    files.make_dir(store)
    with LineFile(os.path.join(store, _SEEN_SECRETS)) as file:
        file.cut_torn_tail()
        file.append(b"\n".join([*seen.unsaved, b""]))
        file.sync()


def _prune_later(trace_dir: str, run_id: str) -> None:
    """In a process of its own: a runtime gives its last hook a second, and waits for whoever holds its pipes."""
    command = [sys.executable, "-E", "-P", "-m", "recorderd_journal.retention", trace_dir, run_id]
    silence = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_RDWR, 0) for descriptor in range(3)]
    pruner = os.posix_spawn(sys.executable, command, os.environ, file_actions=silence, setpgroup=0)
    _thread.start_new_thread(os.waitpid, (pruner, 0))  # or a program with many sessions would gather zombies
