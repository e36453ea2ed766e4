"""`fork.yaml`: the journal line that a fork came from, and what it was given."""

from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta

from recorderd_format.errors import BadData
from recorderd_journal.layout import CONTEXT_FILE, FORK_FILE, inside


class ForkedSession(msgspec.Struct, kw_only=True):
    """What a fork of a runtime's session has in place of a harness."""

    runtime: str
    id: Annotated[str, Meta(pattern=r"\A[0-9a-f-]{36}\Z")]  # of the session that runs in the fork
    project: Annotated[str, Meta(pattern=r"\A/")]  # the folder that its files stand in for
    root: str  # within that, the session's root
    cwd: str  # and the folder in which it started
    after_seq: int  # the parent's last event before the answer that the fork asks for again
    tree: str  # the snapshot's
    context_sha256: str
    copied: list[str] = []  # as they were when the fork was made
    left_out: dict[str, str] = {}  # and why


class ForkFile(msgspec.Struct, kw_only=True):
    parent_run_id: str
    parent_harness_version_hash: str = ""
    at_seq: Annotated[int, Meta(ge=0)]
    at_turn: int = 0
    parent_line_hash: str
    created_at: str = ""
    context_file: str = CONTEXT_FILE
    harness_version_hash: str = ""
    spill_handles: list[str] = []
    spill_manifest: list[dict[str, Any]] = []
    notes_manifest: list[dict[str, Any]] = []
    model_override: dict[str, str] | None = None
    # hiveloom writes none of these, and ignores them.
    harness_name: str = ""
    harness_id: str = ""
    parent_model: str | None = None  # `provider:model` as of the fork point
    parent_journal: str | None = None  # only where the parent is not of the same harness folder
    session: ForkedSession | None = None

    @classmethod
    def load(cls, fork: Path) -> Self:
        import yaml

        path = inside(fork, FORK_FILE)
        if not path.is_file():
            raise BadData(f"{fork} is no fork: it has no {FORK_FILE}. Make one with `recorderd journal fork RUN`")
        try:
            # Every scalar as text, so that a hash of digits alone, or a time, stays what it was.
            fields = yaml.load(path.read_bytes(), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
            fields = msgspec.convert(fields, dict[str, Any])
            given = {name: value for name, value in fields.items() if value not in ("", "null", "~")}
            fork_file = msgspec.convert(given, cls, strict=False)
            for manifest in (*fork_file.spill_manifest, *fork_file.notes_manifest):
                manifest["bytes"] = msgspec.convert(manifest.get("bytes"), int, strict=False)
        except (yaml.YAMLError, msgspec.ValidationError) as error:
            raise BadData(f"{path} is damaged: {' '.join(str(error).split())}") from None
        return fork_file

    def text(self) -> str:
        import yaml

        fields = {name: value for name, value in msgspec.to_builtins(self).items() if value is not None}
        return yaml.safe_dump(fields, sort_keys=False)

    def lineage(self) -> dict[str, Any]:
        """As a resumed run's `run_started` holds it."""
        return {
            "parent_run_id": self.parent_run_id,
            "forked_at_seq": self.at_seq,
            "parent_line_hash": self.parent_line_hash,
            "spill_handles": self.spill_handles,
            "spill_manifest": self.spill_manifest,
            "notes_manifest": self.notes_manifest,
        }
