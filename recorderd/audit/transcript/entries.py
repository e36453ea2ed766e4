"""What a transcript is made of. All text here is an agent's, unescaped."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

from recorderd.audit.collection.placement import Placed
from recorderd.audit.transcript.cost import Cost
from recorderd.audit.verify.timeline import Step


class Proof(StrEnum):
    """From the strongest to the weakest."""

    PROVEN = "proven"  # by its own fingerprint in the record
    VOUCHED = "vouched for"  # by a `JournalHead` in the record
    REDACTED = "redacted"
    UNVOUCHED = "not vouched for"
    RECORD_FAILS = "record fails"
    MISMATCH = "mismatch"

    @property
    def holds(self) -> bool:
        return self in (Proof.PROVEN, Proof.VOUCHED)


Form = Literal["markdown", "command", "output", "error", "diff", "members"]
Kind = Literal["prompt", "answer", "call", "subagent", "compaction", "error", "event"]
_WEAKNESS = {proof: place for place, proof in enumerate(Proof)}


class Block(NamedTuple):
    """One piece of content. A mismatch has no text: what is not the value is not shown."""

    form: Form
    label: str
    text: str
    proof: Proof
    minor: bool = False  # folded, and left out of a terminal


@dataclass
class TranscriptEntry:
    position: int  # in the transcript, from 0
    kind: Kind
    at_ms: int
    turn: int
    step: Step | None = None  # None for what only the journal has
    title: str = ""  # where no step gives one
    agent: tuple[str, str] | None = None  # the id and type of the subagent whose `children` it has
    subject: str = ""  # a call's command, file or pattern, on one line
    result: str = ""  # of a call
    blocks: list[Block] = field(default_factory=list)
    observed: list[Placed] = field(default_factory=list)  # during it, and then until the next entry
    unlisted: int = 0  # further observations
    children: list["TranscriptEntry"] = field(default_factory=list)
    continued: bool = False  # it began before the window, and stands here only for its `children`

    @property
    def proof(self) -> Proof | None:
        """That of its weakest block."""
        return max((block.proof for block in self.blocks), key=_WEAKNESS.__getitem__, default=None)

    @property
    def outside(self) -> bool:
        """It or one of its children went outside."""
        return (
            bool(self.step and self.step.outside)
            or any(placed.recorded.outside for placed in self.observed)
            or any(child.outside for child in self.children)
        )


@dataclass
class TranscriptTurn:
    """A prompt and all that follows until the next. Turn 0 is what comes before the first."""

    number: int
    position: int  # of its first entry
    at_ms: int
    until_ms: int
    calls: int = 0
    failed: int = 0
    cost: Cost = field(default_factory=Cost)


class Window(NamedTuple):
    start: int
    stop: int
    total: int
    turns: list[tuple[TranscriptTurn, list[TranscriptEntry]]]  # the first may have begun before `start`
