"""What became of a record."""

from enum import StrEnum
from typing import NamedTuple


class ArchiveState(StrEnum):
    PACKED = "packed"  # it is in the archive, and still in the data folder
    REMOVED = "removed"
    HELD = "held"  # packed, and kept for the close of its run or sandbox
    OPEN = "open"
    AWAITING = "awaiting"  # closed, and a statement or token is still to come
    RECENT = "recent"  # written to just now
    LATER = "later"  # it ends after the time that was given
    LINKED = "linked"  # another record of its observed run or sandbox is not ready
    DAMAGED = "damaged"
    UNCONFIRMED = "unconfirmed"  # its pack did not read back as it was written


class Outcome(NamedTuple):
    record: str
    state: ArchiveState
    pack: str | None = None  # its path or URL
    new: bool = False  # this run packed it
    why: str | None = None  # of a failure
