"""Make a fork of a runtime's session. Like any fork, it appears whole or not at all."""

import hashlib
import json
import os
import re
import time
import uuid
from collections.abc import Collection
from pathlib import Path

import msgspec

from recorderd_durable import files
from recorderd_durable.paths import home
from recorderd_format.errors import BadData
from recorderd_journal import layout
from recorderd_journal.appender import timestamp
from recorderd_journal.folder import DEFAULT_TRACE_DIR, StrPath, make_trace_dir
from recorderd_journal.fork.create import atomic_dir, register_external
from recorderd_journal.fork.sessions.points import ForkableJournal
from recorderd_journal.fork.sessions.project_copy import ProjectCopy, project_of
from recorderd_journal.fork.sessions.settings import doubtful_settings
from recorderd_journal.fork.trust import TrustStore
from recorderd_journal.harness.fork_file import ForkedSession, ForkFile
from recorderd_journal.snapshots.history import Snapshot, snapshot_at

_MODEL = re.compile(r"\w[\w.:/@\[\]-]{0,199}")


class SessionFork(msgspec.Struct):
    """A fork that was just made. `copied` came as it is now, and `left_out` says why anything else is missing."""

    directory: Path
    files: Path
    parent_run_id: str
    at_seq: int
    session_id: str
    program: str
    at_prompt: bool
    copied: list[str]
    left_out: dict[str, str]
    warnings: list[str]
    model_override: dict[str, str] | None
    trust_inherited: bool


def forks_folder() -> Path:
    """Outside the project, which stays as it is, and outside the data folder, where no agent has any business."""
    named = os.environ.get("XDG_DATA_HOME", "")
    return Path(named if os.path.isabs(named) else Path(home(os.environ), ".local/share"), "recorderd/forks")


def fork_session(
    journal: StrPath,
    trusted: TrustStore,
    own: Collection[Path],
    *,
    at: int | None = None,
    name: str | None = None,
    model: str | None = None,
    directory: StrPath | None = None,
    with_secrets: bool = False,
) -> SessionFork:
    """`own` are the recorder's folders, which are never copied."""
    if name is not None and directory is not None:
        raise BadData("a fork takes a name or a folder, not both")
    parent = ForkableJournal(Path(journal).parent.resolve() / Path(journal).name)
    point = parent.point_at(at)
    cut, override = parent.cut_for(point), _override(point.model, model)
    snapshot = snapshot_at(parent.path, after_seq := parent.last_before(point, cut))
    if directory is None:
        usual = "-".join([parent.run_id[:8], str(point.seq), *re.findall(r"[A-Za-z0-9.]+", model or "")])[:64]
        directory = forks_folder() / layout.fork_name(usual if name is None else name)
    target = Path(directory).parent.resolve() / Path(directory).name
    session_id, prompt = _new_id(parent.runtime), parent.prompt_for(point, cut)
    rows = parent.transcripts.renamed(parent.rows[: cut.kept], parent.run_id, session_id)
    context = json.dumps({"transcript": rows, "prompt": prompt}).encode()
    if target.is_relative_to(source := _source(parent, snapshot)):
        raise BadData(f"{target} lies in the project, whose commits would take it in; choose another --dir")

    with atomic_dir(target) as draft:
        copy = ProjectCopy(snapshot, source, [*own, draft, target, forks_folder()], with_secrets=with_secrets)
        copy.write(top := draft / layout.FORK_FILES)
        cwd = Path(os.path.realpath(parent.cwd_at(point.seq) or snapshot.root))
        cwd = cwd.relative_to(copy.project) if cwd.is_relative_to(copy.project) else copy.within
        (layout.inside(top, str(cwd)) if cwd.parts else top).mkdir(parents=True, exist_ok=True)
        make_trace_dir(draft / DEFAULT_TRACE_DIR)  # by which `lineage` and retention know a fork
        files.replace(draft / layout.CONTEXT_FILE, context)
        session = ForkedSession(
            runtime=parent.runtime,
            id=session_id,
            project=str(copy.project),
            root=str(copy.within),
            cwd=str(cwd),
            after_seq=after_seq,
            tree=snapshot.tree,
            context_sha256=hashlib.sha256(context).hexdigest(),
            copied=copy.copied,
            left_out=copy.left_out,
        )
        fork_file = ForkFile(
            parent_run_id=parent.run_id,
            at_seq=point.seq,
            parent_line_hash=parent.line_hashes[point.seq],
            created_at=timestamp(),
            model_override=override,
            parent_model=point.model or None,
            parent_journal=str(parent.path),
            session=session,
        )
        files.replace(draft / layout.FORK_FILE, fork_file.text().encode())
        distrust = _why_untrusted(parent, copy, top, cwd, snapshot, trusted)
        register_external(parent.trace_dir, target, target / DEFAULT_TRACE_DIR)

    warnings = [f"seq {at} is not a model call; snapped back to seq {point.seq}"] if at not in (None, point.seq) else []
    if not point.model:
        warnings.append("no gateway recorded this call, so the fork's first request cannot be checked against it")
    if distrust:
        warnings.append(f"the fork is not trusted, as {distrust}; `resume` will ask before it runs anything")
    else:
        trusted.add(target)
    return SessionFork(
        directory=target,
        files=target / layout.FORK_FILES,
        parent_run_id=parent.run_id,
        at_seq=point.seq,
        session_id=session_id,
        program=parent.transcripts.program,
        at_prompt=prompt is not None,
        copied=copy.copied,
        left_out=copy.left_out,
        warnings=[*copy.warnings, *warnings],
        model_override=override,
        trust_inherited=not distrust,
    )


def _override(ran: str, model: str | None) -> dict[str, str] | None:
    if model is None:
        return None
    provider = ran.partition(":")[0]
    if not _MODEL.fullmatch(name := model.strip().removeprefix(f"{provider}:")):  # as `lineage` prints it
        raise BadData(f"{model!r} cannot name a model")
    return {"from": ran, "provider": provider, "model": name}


def _new_id(runtime: str) -> str:
    random = uuid.uuid4().hex
    return str(uuid.UUID(f"{time.time_ns() // 10**6:012x}7{random[13:]}" if runtime == "codex" else random))


def _source(parent: ForkableJournal, snapshot: Snapshot) -> Path:
    """A session in a fork saw that fork's files at the project's path."""
    return parent.parent_fork / layout.FORK_FILES if parent.parent_fork else project_of(snapshot)


def _why_untrusted(
    parent: ForkableJournal, copy: ProjectCopy, top: Path, cwd: Path, snapshot: Snapshot, trusted: TrustStore
) -> str:
    try:
        first = snapshot_at(parent.path)
    except BadData:
        return "it is not known what the project held before the session"
    if doubtful := doubtful_settings(copy, top, cwd, first, snapshot):
        return f"the agent may have written these hooks and settings: {', '.join(doubtful)}"
    origins = [parent.parent_fork] if parent.parent_fork else [copy.project, Path(snapshot.root)]
    return "" if any(map(trusted.__contains__, origins)) else f"{origins[-1]} is not (see `recorderd journal trust`)"
