"""Open a fork for the agent's loop, after checking it against the journal line that it claims to come from."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recorderd_format.errors import BadData
from recorderd_journal import layout
from recorderd_journal.fold import ContextState, Message, strip_internal
from recorderd_journal.folder import StrPath, run_path
from recorderd_journal.fork.prefix import Prefix
from recorderd_journal.fork.sidecars import NOTES, SPILLS, Manifests
from recorderd_journal.harness.fork_file import ForkFile
from recorderd_journal.harness.sidecar_files import read_verified
from recorderd_journal.harness.spec import SPEC_FILE, Harness, declared_model
from recorderd_journal.providers.apis import CODECS
from recorderd_journal.values import plain

if TYPE_CHECKING:
    from recorderd_journal.writer import Journal

_ADVICE = "Make the fork again"


@dataclass(frozen=True)
class Resumed:
    """`harness`, `provider` and `model` are the fork's, as edited. The rest is what the parent sent.

    `parent` is the journal that the messages were checked against, or None if it is gone.
    """

    harness: Harness
    provider: str
    model: str
    messages: list[Message]
    system: str | list[Any]
    tools: list[Any]
    task: str
    lineage: dict[str, Any]
    trace_dir: Path
    parent: Path | None
    sent: ContextState

    @property
    def parameters(self) -> dict[str, Any]:
        """All of the parent's request but its model, system prompt, messages and tools. Empty if none were kept."""
        codec = CODECS.get(self.sent.api)
        apart = ("model", "tools", codec.messages_key, codec.system_key) if codec else ("model",)
        return {name: value for name, value in (self.sent.parameters or {}).items() if name not in apart}

    @property
    def headers(self) -> dict[str, str]:
        """Those that turned the API's beta features on."""
        return self.sent.headers

    def request(self, messages: Sequence[object] | None = None) -> dict[str, Any]:
        """The body of the parent's request, on the fork's model, with `messages` if the run has gone on."""
        parameters = dict(self.sent.parameters or {})
        if self.model and ("model" in parameters or not self.sent.api):
            parameters["model"] = self.model
        now = self.messages if messages is None else plain(list(messages))
        return ContextState(self.system, now, self.tools, parameters, self.sent.api).body()

    def start_journal(self, **options: Any) -> "Journal":
        """The resumed run's journal, with its lineage, messages, spills and notes. `options` are `Journal`'s."""
        from recorderd_journal.writer import Journal

        options = {"input": self.task, "provider": self.provider, "model": self.model, **options}
        journal = Journal(
            self.harness, trace_dir=self.trace_dir, lineage=self.lineage, messages=self.messages, **options
        )
        journal.api = self.sent.api
        return journal


def open_fork(folder: StrPath) -> Resumed:
    folder = Path(folder).resolve()
    fork_file = ForkFile.load(folder)
    if fork_file.session:
        raise BadData(f"{folder} is a fork of a runtime's session: go on with `recorderd journal resume`")
    layout.inside(folder, SPEC_FILE)
    harness = Harness.load(folder)
    if not harness.settings.get("name"):  # it would go by its folder's name, and part company with its parent
        harness = replace(harness, name=fork_file.harness_name or harness.name, id=harness.id or fork_file.harness_id)
    trace_dir = layout.inside(folder, layout.own_trace_dir(harness.settings))
    context = _context(layout.inside(folder, fork_file.context_file))
    messages, sent = context["messages"], ContextState.from_context(context)
    granted = {SPILLS: fork_file.spill_manifest, NOTES: fork_file.notes_manifest}
    _check_files(trace_dir, granted)
    task = _first_message_text(messages)
    written_by = fork_file.parent_model or (fork_file.model_override or {}).get("from")
    if parent := _parent_journal(fork_file, trace_dir):
        prefix = Prefix(parent, fork_file.at_seq)
        _check_against(prefix, fork_file, messages, granted)
        sent, written_by = prefix.state, prefix.model
        task = prefix.started["input"] if isinstance(prefix.started.get("input"), str) else task
    provider, model = declared_model(harness.settings, written_by or ":")
    if written_by and written_by != f"{provider}:{model}":
        messages = strip_internal(messages, sent.api)[0]
    lineage = fork_file.lineage()
    return Resumed(harness, provider, model, messages, sent.system, sent.tools, task, lineage, trace_dir, parent, sent)


def _context(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise BadData(f"the fork's conversation, {path}, is missing, or was pruned with its parent. {_ADVICE}")
    try:
        context = json.loads(path.read_bytes())
    except ValueError as error:
        raise BadData(f"{path} is not JSON ({error}). {_ADVICE}") from None
    messages = context.get("messages") if isinstance(context, dict) else None
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise BadData(f"{path} holds no list of messages. {_ADVICE}")
    return dict(context)


def _check_files(trace_dir: Path, granted: Manifests) -> None:
    for kind, manifests in granted.items():
        for manifest in manifests:
            path = kind.inherited_file(trace_dir, manifest.get(kind.key))
            try:
                read_verified(path, manifest)
            except BadData as error:
                raise BadData(f"the fork's {kind.noun} {error}. {_ADVICE}") from None


def _parent_journal(fork_file: ForkFile, trace_dir: Path) -> Path | None:
    places = [Path(run_path(folder, fork_file.parent_run_id)) for folder in layout.with_forks(trace_dir)]
    places += [Path(fork_file.parent_journal)] if fork_file.parent_journal else []
    return next((path for path in reversed(places) if path.is_file()), None)


def _check_against(prefix: Prefix, fork_file: ForkFile, messages: list[Message], granted: Manifests) -> None:
    parent, seq = prefix.path, fork_file.at_seq
    found = (prefix.point().seq, prefix.run_id, prefix.line_hash)
    if found != (seq, fork_file.parent_run_id, fork_file.parent_line_hash):
        raise BadData(f"{parent} does not have the line at seq {seq} that the fork was made from. {_ADVICE}")
    if json.dumps(messages) != json.dumps(prefix.state.messages):  # as text, since order and 1 against 1.0 count
        raise BadData(f"the fork's messages are not those of seq {seq} in {parent}. {_ADVICE}")
    for kind, manifests in granted.items():
        for manifest in manifests:
            if not prefix.sidecars.manifest(kind, name := manifest[kind.key]).items() <= manifest.items():
                raise BadData(f"the parent did not hold this {kind.noun} '{name}' at the fork point. {_ADVICE}")


def _first_message_text(messages: list[Message]) -> str:
    content = messages[0].get("content", messages[0].get("parts")) if messages else ""
    if isinstance(content, list):
        return "\n".join(str(block["text"]) for block in content if isinstance(block, dict) and "text" in block)
    return content if isinstance(content, str) else ""
