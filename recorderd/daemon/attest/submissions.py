"""What is owed for a record: its durable head, and how far each witness and authority has vouched for it."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from recorderd.daemon.store.record import Owner
from recorderd.daemon.tenant import Source
from recorderd_format.signing import SigningKey
from recorderd_format.statements import Head

if TYPE_CHECKING:
    from recorderd.daemon.attest.attester import Party


@dataclass(eq=False, slots=True)
class Claim:
    """The durable head of a record, for as long as the record is open or some party has yet to vouch for it."""

    name: str
    key: SigningKey
    head: Head
    owner: Owner
    source: Source | None = None  # whose quota its statements and tokens count against
    errands: list["Errand"] = field(default_factory=list)
    waiters: list[tuple[int, Callable[[], None], asyncio.TimerHandle]] = field(default_factory=list)
    released: bool = False
    inherited: bool = False  # an earlier daemon marked it, and the parties have yet to be told


@dataclass(eq=False, slots=True)
class Errand:
    """What one party has vouched for of one record, and what it should."""

    party: "Party"
    claim: Claim
    covered: int = 0
    wanted: int = 0
    wanted_since: float = 0
    wanted_at: float = 0  # the latest time
    first: bool = False  # goes before the others
    flying: bool = False
    refused: bool = False  # the party will never vouch for the head that is `covered`
    timer: asyncio.TimerHandle | None = None
    due: float = 0
    failures: int = 0
    paced_until: float = 0

    @property
    def done(self) -> bool:
        return self.covered >= self.wanted


class Turns:
    """Errands in order of arrival, with their owners taking turns, so that one sandbox cannot starve the others."""

    def __init__(self) -> None:
        self._queues: OrderedDict[Owner, OrderedDict[Errand, None]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._queues)

    def __contains__(self, errand: Errand) -> bool:
        return errand in self._queues.get(errand.claim.owner, ())

    def add(self, errand: Errand) -> None:
        self._queues.setdefault(errand.claim.owner, OrderedDict())[errand] = None

    def discard(self, errand: Errand) -> None:
        if errand in self:
            queue = self._queues[errand.claim.owner]
            del queue[errand]
            if not queue:
                del self._queues[errand.claim.owner]

    def take(self) -> Errand:
        owner, queue = next(iter(self._queues.items()))
        self._queues.move_to_end(owner)
        errand = next(iter(queue))
        self.discard(errand)
        return errand
