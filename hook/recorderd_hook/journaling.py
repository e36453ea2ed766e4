"""Keeps an event's content in its session's journal. Each hook is a new process, and several may run at once."""

from __future__ import annotations

import _thread
import os
import sys

from recorderd_format import limits, names
from recorderd_format.canonical import canonical, parse
from recorderd_format.fingerprint import Fingerprinter
from recorderd_format.native import sha256
from recorderd_hook import warn
from recorderd_hook.deadline import Deadline, Overdue
from recorderd_hook.describe import UNKNOWN, fingerprinted
from recorderd_hook.journal_ledger import Ledger
from recorderd_journal import folder, hook_events
from recorderd_journal.appender import GAP, Appender
from recorderd_journal.redaction.redactor import Redactor
from recorderd_journal.redaction.seen_secrets import SeenSecrets
from recorderd_journal.rules import Redaction, read_rules, wants_snapshots
from recorderd_journal.shared_file import keep_secrets, locked, stored_secrets
from recorderd_journal.snapshots import events as snapshot_events

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from recorderd_hook.event import Event
    from recorderd_hook.settings import HookSettings
    from recorderd_journal.appender import Draft
    from recorderd_journal.snapshots.taking import Taken


def journal_event(
    event: Event, message: dict[str, Any], settings: HookSettings, fingerprinter: Fingerprinter | None, *, alarm: bool
) -> list[Event]:
    """Returns the events by which the record is to vouch for it. If it raises, the journal counts a gap, now or later.

    `message` is what the record is told. With `alarm`, a signal stops the work at its deadline.
    """
    desc = message.get("desc", {})
    seconds = limits.HOOK_JOURNAL_SECONDS + sum(desc.get("bytes", {}).values()) / limits.MIB
    root = _project_to_snapshot(event, message, settings)
    seconds += limits.SNAPSHOT_WAIT_SECONDS if root else 0
    # Without fingerprints, different events may be described alike.
    via = "" if fingerprinter is None else message.get("via", "")
    journal = _Journal(event, settings, sha256(canonical(desc)).hexdigest()[:32], via, seconds)
    try:
        with Deadline(seconds if alarm else None):
            return journal.add(fingerprinter, root, message.get("usage"))
    except (Exception, Overdue) as error:
        try:
            with Deadline(2 * limits.JOURNAL_LOCK_SECONDS if alarm else None):
                heads = journal.count_gap()
        except (Exception, Overdue):
            heads = []  # the next hook counts it
        overdue = TimeoutError(f"it took more than {seconds:.0f} s; is a pattern in {folder.RULES} slow?")
        warn("the event is missing from the journal", overdue if isinstance(error, Overdue) else error)
        return heads


def _project_to_snapshot(event: Event, message: dict[str, Any], settings: HookSettings) -> str:
    root: str = message.get("root", "")
    is_due = settings.runtime != hook_events.PYTHON_API and snapshot_events.is_due(event)
    return root if is_due and os.path.isdir(root) else ""


class _Journal:
    """A session's journal, for one event."""

    def __init__(self, event: Event, settings: HookSettings, digest: str, via: str, seconds: float) -> None:
        self._event, self._settings, self._name = event, settings, event.get("hook_event_name")
        self._run_id = hook_events.run_id_for(event.get("session_id") or UNKNOWN)
        self._store = folder.run_store(settings.journal, self._run_id)
        self._ledger = Ledger(self._store, self._name, digest, via, seconds)
        self._known: tuple[object, bytes] | None = None
        self._snapshot: Taken | None = None

    def add(self, fingerprinter: Fingerprinter | None, root: str, usage: str | None) -> list[Event]:
        event, trace_dir, is_last = self._event, self._settings.journal, self._name == names.SESSION_END
        folder.make_trace_dir(trace_dir)
        self._ledger.begin()
        redaction, retention = read_rules(trace_dir)
        if is_last:
            draft = _finished(event, self._settings)
        else:
            draft = hook_events.draft(event, fingerprinted(event), fingerprinter)
        if usage:
            draft[2][hook_events.TRANSCRIPT_USAGE] = usage
        if fingerprinter:
            self._known, fingerprinter.kept = fingerprinter.kept, None
        if root and wants_snapshots(trace_dir):
            from recorderd_journal.snapshots.taking import Taken

            own = self._settings.own_folders()
            self._snapshot = Taken(trace_dir, self._run_id, root, own, self._settings.environment)
        vouchers = self._write(draft, redaction)
        if is_last and retention:
            _prune_later(trace_dir, self._run_id)
        return vouchers

    def count_gap(self) -> list[Event]:
        self._ledger.give_up()
        return self._write(None, None)

    def _encode(self, fields: dict[str, Any]) -> bytes:
        """The canonical form. That of a large value was made for its fingerprint, and is not made again."""
        if not self._known:
            return canonical(fields)
        known, text = self._known
        parts = [
            part
            for name, value in sorted(fields.items())
            for part in (b",", canonical(name), b":", text if value is known else canonical(value))
        ]
        return b"".join([b"{", *parts[1:], b"}"])

    def _write(self, draft: Draft | None, redaction: Redaction | None) -> list[Event]:
        settings, run_id, vouches = self._settings, self._run_id, self._name in hook_events.VOUCHED_AT
        envelope = {"run_id": run_id, "harness_name": settings.runtime, "harness_id": "", "harness_version_hash": ""}
        with locked(folder.run_path(settings.journal, run_id), limits.JOURNAL_LOCK_SECONDS) as file:
            missed, is_new = self._ledger.settle(own=draft is not None)
            if not missed and not is_new:
                self._ledger.commit()
                return []
            seen = SeenSecrets(stored_secrets(self._store) if draft else b"")
            appender = Appender(file, envelope, Redactor(redaction or Redaction(), seen), self._encode)
            torn = appender.resume()
            starts = is_new and self._name == names.SESSION_START and settings.runtime != hook_events.PYTHON_API
            lineage = _lineage(next(file.forwards(), b"")) if starts else None
            drafts = [] if appender.lines else [_started(self._event, settings)]
            drafts += [(GAP, {}, {"torn_bytes": torn})] if torn else []
            drafts += [(GAP, {}, {"events": missed})] if missed else []
            snapshot = self._snapshot.draft(self._event) if self._snapshot and draft and is_new else None
            drafts += [snapshot] if snapshot else []
            drafts += [draft] if draft and is_new else []
            events = appender.redact(drafts)
            keep_secrets(seen, self._store)
            appender.append(events, sync=vouches)
            self._ledger.commit()
            if self._snapshot and snapshot:
                self._snapshot.remember()
        said = [(names.JOURNAL_FORK, hook_events.fork_statement(lineage))] if lineage else []
        said += snapshot_events.statements(snapshot[2]) if snapshot else []
        said += [(names.JOURNAL_HEAD, appender.vouched())] if vouches else []
        vouchers: list[Any] = [hook_events.voucher(self._event.get("session_id"), *statement) for statement in said]
        return vouchers


def _lineage(first_line: bytes) -> dict[str, Any] | None:
    """`journal resume` begins a fork's journal with it."""
    found = parse(first_line)["payload"].get("lineage") if b'"lineage":{' in first_line else None
    return found if isinstance(found, dict) else None


def _started(event: Event, settings: HookSettings) -> Draft:
    model, resumed = hook_events.identifier(event, "model"), event.get("source") == "resume"
    own = {"input": "", "policy": hook_events.HOOKS, "model": model, "provider": settings.runtime, "resumed": resumed}
    project = settings.project_dir or event.get("project_dir")
    return "run_started", {"project": os.path.realpath(project)} if project else {}, own


def _finished(event: Event, settings: HookSettings) -> Draft:
    """Only the Python API says whether its session did the job: it gives its status as the reason."""
    _, content, own = hook_events.draft(event, {}, None)
    reason = hook_events.identifier(event, "reason")
    status, reason = (
        (reason, "") if settings.runtime == hook_events.PYTHON_API and reason else (hook_events.ENDED, reason)
    )
    return "run_finished", content, {**own, "status": status, "reason": reason}


def _prune_later(trace_dir: str, run_id: str) -> None:
    """In a process of its own: a runtime gives its last hook a second, and waits for whoever holds its pipes."""
    command = [sys.executable, "-s", "-P", "-m", "recorderd_journal.retention", trace_dir, run_id]
    # Nothing of this process's environment, which may be a project's; and the same code as here.
    packages = (sys.modules[f"recorderd_{name}"].__path__[0] for name in ("journal", "durable", "format"))
    environment = {"PYTHONPATH": os.pathsep.join(map(os.path.dirname, packages))}
    silence = [(os.POSIX_SPAWN_OPEN, descriptor, os.devnull, os.O_RDWR, 0) for descriptor in range(3)]
    pruner = os.posix_spawn(sys.executable, command, environment, file_actions=silence, setpgroup=0)
    _thread.start_new_thread(os.waitpid, (pruner, 0))  # or a program with many sessions would gather zombies
