"""When requests are sent again, and in which order, on a clock of the test's own."""

from itertools import pairwise
from types import SimpleNamespace

import pytest

from recorderd.daemon.attest.retry import Latency, RetrySchedule
from recorderd.daemon.attest.submissions import Submission, SubmissionQueue


def tries(heads, retry_after=None, until=600):
    """The times of the requests to a party that stays down, for heads that come at the times `heads`."""
    schedule, heads, times = RetrySchedule(), list(heads), []
    first = now = schedule.wanted_at = heads.pop(0)
    while now < until:
        times.append(now)
        schedule.failed(retry_after, first, now, now + 0.01)
        now = schedule.next_try()
        while heads and heads[0] < now:
            schedule.wanted_at = heads.pop(0)
            now = max(schedule.wanted_at, min(now, schedule.next_try()))
    return times


@pytest.mark.parametrize("retry_after", [None, 1, 3, 5, 7, 30, 600])
def test_a_party_that_is_back_within_the_lag_is_asked_within_the_lag(retry_after):
    times = tries([0], retry_after)
    for back in (tenths / 10 for tenths in range(1, 95)):
        assert any(back <= at < 9.9 for at in times), back


@pytest.mark.parametrize("retry_after", [None, 600])
@pytest.mark.parametrize("start", [11, 33.3, 200])
def test_a_new_head_does_not_inherit_the_pause_of_a_long_outage(start, retry_after):
    assert any(start <= at <= start + (5 if retry_after else 1) for at in tries([0, start], retry_after))


@pytest.mark.parametrize(
    ("heads", "retry_after", "least"), [([0], None, 5), ([0], 120, 120), (range(600), None, 1), (range(600), 120, 5)]
)
def test_a_party_that_is_down_for_long_is_asked_rarely(heads, retry_after, least):
    times = tries(heads, retry_after)
    assert sum(at <= 11 for at in times) <= (6 if retry_after else 25)
    gaps = [later - at for at, later in pairwise(times) if at > 11]
    assert gaps and all(gap == pytest.approx(least, abs=0.02) for gap in gaps)


def test_an_older_head_does_not_use_up_the_last_tries_of_those_that_came_with_the_outage():
    schedule = RetrySchedule()
    schedule.failed(30, 0, 4, 4)
    assert schedule.next_try() == 8
    schedule.failed(30, 4, 11, 11)
    assert schedule.next_try() == 11.5


def test_a_retry_after_that_fits_the_lag_is_obeyed():
    assert tries([0], 3)[:3] == pytest.approx([0, 3.01, 6.02])


def test_a_steadily_slow_party_is_given_time_and_more_requests_at_once():
    latency = Latency()
    latency.answered(2)
    assert (latency.patience, latency.requests_at_once) == (4, 96)
    latency.answered(0.01)
    assert (latency.patience, latency.requests_at_once) == (1, 16)


def test_after_a_restart_a_long_retry_after_waits_only_once_the_inherited_heads_are_late():
    schedule = RetrySchedule()
    schedule.inherited_until = 10
    schedule.failed(30, 4, 5, 5)
    assert schedule.next_try() == 5.5
    schedule.failed(30, 4, 15, 15)
    assert schedule.next_try() == 45


def queued(queue, count, owner="a", since=100, **how):
    submissions = [Submission(SimpleNamespace(owner=owner), wanted_since=since) for _ in range(count)]
    for submission in submissions:
        queue.add(submission, **how)
    return submissions


def test_a_new_head_goes_before_an_overdue_backlog_which_still_gets_its_turns():
    queue = SubmissionQueue()
    old, new = queued(queue, 100, since=0), queued(queue, 6)
    assert [queue.take(101, probing=False) for _ in range(8)] == [*new[:3], old[0], *new[3:], old[1]]


def test_a_head_that_failed_keeps_its_place_but_is_not_the_only_probe():
    queue = SubmissionQueue()
    others, [failed] = queued(queue, 3), queued(queue, 1, failed=True)
    assert [queue.take(101, probing=probing) for probing in (True, False)] == [others[0], failed]


def test_a_sandbox_with_many_sessions_does_not_keep_another_waiting():
    queue = SubmissionQueue()
    queued(queue, 50, "greedy")
    [modest] = queued(queue, 1, "modest")
    assert modest in [queue.take(101, probing=False) for _ in range(2)]
