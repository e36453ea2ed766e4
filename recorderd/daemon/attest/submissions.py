"""A record's durable head, and how far each witness and authority has attested it."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from recorderd.daemon.tenant import Owner, Tenant
from recorderd_format.signing import SigningKey
from recorderd_format.statements import Head
from recorderd_net.rate_limit import TokenBucket


@dataclass(eq=False, slots=True)
class TrackedRecord:
    """The durable head of a record, for as long as the record is open or some attester has yet to cover it."""

    name: str
    key: SigningKey
    head: Head
    owner: Owner
    tenant: Tenant | None = None  # whose quota its statements and tokens count against
    submissions: list["Submission"] = field(default_factory=list)  # one for each attester, in their order
    waiters: list[tuple[int, Callable[[], None], asyncio.TimerHandle]] = field(default_factory=list)
    released: bool = False
    inherited: bool = False  # an earlier daemon marked it, and the attesters have yet to be told


@dataclass(eq=False, slots=True)
class Submission:
    """How many lines of one record one attester has covered, and how many it should."""

    record: TrackedRecord
    covered: int = 0
    wanted: int = 0
    wanted_since: float = 0
    wanted_at: float = 0  # the latest time
    priority: bool = False  # goes before the others
    in_flight: bool = False
    refused: bool = False  # the attester will never attest the head that is `covered`
    timer: asyncio.TimerHandle | None = None
    due: float = 0
    failures: int = 0
    rate_limit: TokenBucket | None = None

    @property
    def done(self) -> bool:
        return self.covered >= self.wanted


class FairQueue:
    """Submissions in order of arrival, with their owners taking turns, so that one sandbox cannot starve the others."""

    def __init__(self) -> None:
        self._queues: OrderedDict[Owner, OrderedDict[Submission, None]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._queues)

    def __contains__(self, submission: Submission) -> bool:
        return submission in self._queues.get(submission.record.owner, ())

    def add(self, submission: Submission) -> None:
        self._queues.setdefault(submission.record.owner, OrderedDict())[submission] = None

    def discard(self, submission: Submission) -> None:
        if submission in self:
            queue = self._queues[submission.record.owner]
            del queue[submission]
            if not queue:
                del self._queues[submission.record.owner]

    def take(self) -> Submission:
        owner, queue = next(iter(self._queues.items()))
        self._queues.move_to_end(owner)
        submission = next(iter(queue))
        self.discard(submission)
        return submission
