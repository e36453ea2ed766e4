"""A record's durable head, and how far each witness and authority has attested it."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from recorderd.daemon.tenant import Owner, Tenant
from recorderd_format.limits import STRICT_LAG_SECONDS
from recorderd_format.signing import SigningKey
from recorderd_format.statements import Head
from recorderd_net.rate_limit import TokenBucket

_OVERDUE_TURN = 4  # one request in this many is for an overdue head, so that none waits for ever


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
    size: int = 0  # of its file, when it was released
    inherited: bool = False  # an earlier daemon marked it, and the attesters have yet to be told


@dataclass(eq=False, slots=True)
class Submission:
    """How many lines of one record one attester has covered, and how many it should."""

    record: TrackedRecord
    covered: int = 0  # by what is on disk
    answered: int = 0  # by what is on disk or on its way there
    unstored: int = 0  # attestations on their way there
    wanted: int = 0
    wanted_since: float = 0  # the oldest line that has no answer
    priority: bool = False  # goes before the others
    in_flight: bool = False
    refused: bool = False  # the attester will never attest the head that is `covered`
    timer: asyncio.TimerHandle | None = None
    due: float = 0
    failures: int = 0
    rate_limit: TokenBucket | None = None

    @property
    def done(self) -> bool:
        return self.covered >= self.wanted and not self.unstored

    @property
    def unanswered(self) -> bool:
        return self.answered < self.wanted


class FairQueue:
    """Submissions in order of arrival, with their owners taking turns, so that one sandbox cannot starve the others."""

    def __init__(self) -> None:
        self._queues: OrderedDict[Owner, OrderedDict[Submission, None]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._queues)

    def add(self, submission: Submission) -> None:
        self._queues.setdefault(submission.record.owner, OrderedDict())[submission] = None

    def remove(self, submission: Submission) -> None:
        queue = self._queues[submission.record.owner]
        del queue[submission]
        if not queue:
            del self._queues[submission.record.owner]

    def first(self) -> Submission:
        return next(iter(next(iter(self._queues.values()))))

    def take(self) -> Submission:
        submission = self.first()
        self._queues.move_to_end(submission.record.owner)
        self.remove(submission)
        return submission


class SubmissionQueue:
    """What is ready to be sent. A head that can still be attested within the lag goes before one that cannot."""

    def __init__(self) -> None:
        self._priority, self._failed, self._normal, self._overdue = (FairQueue() for _ in range(4))
        self._places: dict[Submission, FairQueue] = {}
        self._turn = 0

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, submission: Submission) -> bool:
        return submission in self._places

    def add(self, submission: Submission, *, failed: bool = False) -> None:
        """One that is here already keeps its place, unless it has gained priority."""
        queue = self._failed if failed else self._priority if submission.priority else self._normal
        if submission not in self or (
            submission.priority and self._places[submission] in (self._normal, self._overdue)
        ):
            self._put(submission, queue)

    def discard(self, submission: Submission) -> None:
        if (queue := self._places.pop(submission, None)) is not None:
            queue.remove(submission)

    def first(self) -> Submission:
        return (self._failed or self._priority or self._normal or self._overdue).first()

    def take(self, now: float, *, probing: bool) -> Submission:
        """Heads that failed are the oldest, so they go first. A probe takes another, lest one bad head hold up all."""
        for queue in (self._failed, self._normal):
            while queue and not (first := queue.first()).priority and now > first.wanted_since + STRICT_LAG_SECONDS:
                self._put(first, self._overdue)
        self._turn += 1
        if probing:
            queue = self._priority or self._normal or self._failed or self._overdue
        elif self._overdue and not self._turn % _OVERDUE_TURN:
            queue = self._overdue
        else:
            queue = self._failed or self._priority or self._normal or self._overdue
        del self._places[submission := queue.take()]
        return submission

    def _put(self, submission: Submission, queue: FairQueue) -> None:
        self.discard(submission)
        self._places[submission] = queue
        queue.add(submission)
