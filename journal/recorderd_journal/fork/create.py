"""Make a fork. It is built under a hidden name and renamed, so it appears whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from recorderd_durable import files
from recorderd_format.errors import BadData
from recorderd_journal import layout
from recorderd_journal.appender import timestamp
from recorderd_journal.fold import strip_internal
from recorderd_journal.folder import REDACTED, ROOT_MARKER, RULES, StrPath, hide_from_git, make_trace_dir
from recorderd_journal.fork.harness_copy import HarnessCopy
from recorderd_journal.fork.prefix import ForkPoint, Prefix
from recorderd_journal.fork.sidecars import NOTES, SPILLS, Manifests
from recorderd_journal.fork.trust import TrustStore
from recorderd_journal.harness.fork_file import ForkFile
from recorderd_journal.harness.models import bare_spec, check_model, is_named, with_model
from recorderd_journal.harness.sidecar_files import to_bytes
from recorderd_journal.harness.spec import SPEC_FILE, Harness, declared_model, parse_spec
from recorderd_journal.hashes import RequestHasher
from recorderd_journal.index import index_log


class Fork(msgspec.Struct):
    """A fork that was just made. `messages` counts those of its prefix."""

    directory: Path
    parent_run_id: str
    at_seq: int
    turn: int
    messages: int
    warnings: list[str]
    model_override: dict[str, str] | None
    version_hash: str
    trust_inherited: bool


def create_fork(
    journal: StrPath,
    trusted: TrustStore,
    at: int | None,
    name: str | None,
    model: str | None,
    provider: str | None,
    directory: StrPath | None,
    source: StrPath | None,
    allow_drift: bool,
) -> Fork:
    if name is not None and directory is not None:
        raise BadData("a fork takes a name or a folder, not both")
    journal = Path(journal).parent.resolve() / Path(journal).name
    prefix = Prefix(journal, at)
    point, described = prefix.point(), _journaled_harness(prefix)
    settings = parse_spec(described["spec"])
    spec, override = _spec_for(described["spec"], settings, prefix.model, provider, model)
    context = json.dumps(prefix.state.as_context())
    warnings = [*_warnings(prefix, point, at, context, spec), *_model_warnings(prefix, settings, override)]
    source = _source(source, journal, settings)
    if directory is None:
        name = f"{prefix.run_id[:48]}-{point.seq}" if name is None else name
        target = layout.fork_target(source or Path.cwd(), name)
    else:
        target = Path(directory).parent.resolve() / Path(directory).name
    trace_dir = layout.own_trace_dir(settings)
    is_external = journal.parent not in layout.with_forks(target / trace_dir)

    with atomic_dir(target) as draft:
        copy = HarnessCopy(source, draft, warnings)
        copy.copy_manifest_files(described, allow_drift=allow_drift)
        (draft / SPEC_FILE).write_bytes(to_bytes(spec))
        hide_from_git(draft / layout.STATE)
        files.replace(draft / layout.CONTEXT_FILE, context.encode())
        carried = _fill_trace_dir(layout.inside(draft, trace_dir), journal.parent, prefix, context, warnings)
        copy.copy_other_files()  # last, since it alone makes links
        fork_file = ForkFile(
            parent_run_id=prefix.run_id,
            parent_harness_version_hash=str(described.get("version_hash", "")),
            at_seq=point.seq,
            at_turn=point.turn,
            parent_line_hash=prefix.line_hash,
            created_at=timestamp(),
            harness_version_hash=Harness.load(draft).version_hash,
            spill_handles=[manifest["handle"] for manifest in carried[SPILLS]],
            spill_manifest=carried[SPILLS],
            notes_manifest=carried[NOTES],
            model_override=override,
            harness_name=str(prefix.envelope.get("harness_name") or ""),
            harness_id=str(prefix.envelope.get("harness_id") or ""),
            parent_model=prefix.model,
            parent_journal=str(journal) if is_external else None,
        )
        (draft / layout.FORK_FILE).write_text(fork_file.text(), encoding="utf-8")
        if is_external:
            register_external(journal.parent, target, target / trace_dir)

    if distrust := _why_untrusted(source, settings, copy.distrust_reasons, trusted):
        warnings.append(f"the fork is not trusted, as {distrust}; `resume` will ask before it runs anything")
    else:
        trusted.add(target)
    count, version = len(prefix.state.messages), fork_file.harness_version_hash
    return Fork(target, prefix.run_id, point.seq, point.turn, count, warnings, override, version, not distrust)


def _journaled_harness(prefix: Prefix) -> dict[str, Any]:
    described = prefix.started.get("harness")
    if not isinstance(described, dict) or not isinstance(described.get("spec"), str):
        raise BadData(f"the journal of run '{prefix.run_id}' has no harness snapshot, so what ran cannot be rebuilt")
    return {**described, "spec": described["spec"] or bare_spec(prefix.envelope.get("harness_name"), prefix.model)}


def _spec_for(
    spec: str, settings: Mapping[str, Any], ran: str, provider: str | None, model: str | None
) -> tuple[str, dict[str, str] | None]:
    if provider is None and model is None:
        return spec, None
    old_provider, old_model = declared_model(settings, ran)
    changes = {key: value.strip() for key, value in (("provider", provider), ("id", model)) if value is not None}
    provider = changes.get("provider", old_provider)
    model = changes.get("id", old_model).removeprefix(f"{provider}:")  # as `lineage` and `stats` print it
    check_model(settings, provider, model)
    override = {"from": f"{old_provider}:{old_model}", "provider": provider, "model": model}
    return with_model(spec, {**changes, "id": model}), override


def _warnings(prefix: Prefix, point: ForkPoint, at: int | None, context: str, spec: str) -> Iterator[str]:
    if not prefix.chain.chained:
        yield "the journal is unchained, so nothing in it can be checked, and no notes or spills are carried"
    if prefix.chain.torn_bytes:
        yield "the journal's last line is torn, and was left out"
    if at is not None and at != point.seq:
        yield f"seq {at} is not a model call; snapped back to seq {point.seq}"
    messages = prefix.state.messages
    if REDACTED in context:
        yield f"the prefix holds {REDACTED}: the fork will send that marker where the parent sent a value"
    elif prefix.call.get("messages_hash") not in (None, RequestHasher(messages).hashes("", [])["messages_hash"]):
        yield "the journal shows that the model was sent other messages than it holds; the prefix is not identical"
    if REDACTED in spec:
        yield f"{SPEC_FILE} holds {REDACTED}; put the values back before you resume"


def _model_warnings(prefix: Prefix, settings: Mapping[str, Any], override: dict[str, str] | None) -> Iterator[str]:
    chosen = (override["provider"], override["model"]) if override else declared_model(settings, prefix.model)
    if (resumes_on := ":".join(chosen)) != prefix.model:
        if not override:
            yield f"this call went to {prefix.model}, and the fork will resume on {resumes_on} (see --model)"
        elif not is_named(settings, *chosen):
            yield f"{SPEC_FILE} has no `models` list, so only the provider can tell whether {resumes_on} exists"
        if strip_internal(prefix.state.messages, prefix.state.api)[1]:
            yield f"the prefix holds blocks that only {prefix.model} accepts; resuming on another model drops them"


def _source(given: StrPath | None, journal: Path, settings: Mapping[str, Any]) -> Path | None:
    """The harness folder that the journal lies in, else the nearest that has the same harness."""
    if given is not None:
        if not os.path.isdir(given):
            raise BadData(f"{given} is no folder")
        return Path(given).resolve()
    if holder := layout.enclosing_harness(journal.parent):
        return holder
    for folder in (*journal.parents, Path.cwd()):
        with suppress(BadData, OSError):
            found = Harness.load(folder).settings
            if all(found.get(key) == settings.get(key) for key in ("name", "id")):
                return folder
    return None


@contextmanager
def atomic_dir(target: Path) -> Iterator[Path]:
    taken = BadData(f"{target} exists and is not an empty folder; choose another name")
    if os.path.lexists(target) and (target.is_symlink() or not target.is_dir() or any(target.iterdir())):
        raise taken
    hide_from_git(target)
    draft = Path(files.draft_name(target))
    files.make_dir(draft)
    try:
        yield draft
        files.publish_dir(draft, target)
    except OSError as error:
        if error.filename2 == str(target):  # another fork got there first
            raise taken from None
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _fill_trace_dir(trace_dir: Path, parent_dir: Path, prefix: Prefix, context: str, warnings: list[str]) -> Manifests:
    """Give the fork's trace folder the parent's redaction rules, spills and notes."""
    make_trace_dir(trace_dir)
    if (rules := layout.inside(parent_dir, RULES)).is_file():
        files.replace(trace_dir / RULES, rules.read_bytes())
    carried: Manifests = {SPILLS: [], NOTES: []}
    for kind, names in prefix.sidecars.to_carry(context).items() if prefix.chain.chained else ():
        carried[kind] = prefix.sidecars.carry(kind, names, prefix.run_id, parent_dir, trace_dir)
        if lost := sorted(set(names) - {manifest[kind.key] for manifest in carried[kind]}):
            warnings.append(f"the fork lacks each {kind.noun} that is gone or has changed: {', '.join(lost)}")
    return carried


def register_external(parent_dir: Path, fork: Path, trace_dir: Path) -> None:
    """A fork that is not beside its parent would otherwise be missing from `lineage`."""
    if (parent_dir / ROOT_MARKER).exists() and os.access(parent_dir, os.W_OK):
        with index_log.IndexLog(parent_dir) as log:
            log.add("fork", [{"folder": str(fork), "trace_dir": str(trace_dir)}])


def _why_untrusted(
    source: Path | None, settings: Mapping[str, Any], distrust_reasons: list[str], trusted: TrustStore
) -> str:
    if distrust_reasons or source is None:
        return distrust_reasons[0] if distrust_reasons else "no harness folder vouches for it"
    if source not in trusted:
        return f"{source} is not (see `recorderd journal trust`)"
    with suppress(BadData, OSError):
        if Harness.load(source).settings == settings:
            return ""
    return f"the journal's spec differs from {source / SPEC_FILE}"  # a spec can name commands, so it is code too
