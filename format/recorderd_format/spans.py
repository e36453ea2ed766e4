"""A span of time as a person types it. Both ends are in it, and either may be open."""

from datetime import UTC, date, datetime, time, timedelta

from recorderd_format.errors import BadData

Span = tuple[int | None, int | None]  # milliseconds since 1970

_FLAGS = ("--since", "--until")
_EPOCH = datetime.fromtimestamp(0, UTC)
_UNITS = {"S": 1, "M": 60, "H": 3600, "D": 86400, "W": 7 * 86400}
_DAYS_AGO = {"TODAY": 0, "YESTERDAY": 1}
_DAY, _INSTANT = timedelta(days=1), timedelta(microseconds=1)


def period(
    since: str | None, until: str | None, called: tuple[str, str] = _FLAGS
) -> tuple[datetime | None, datetime | None]:
    """Both ends in UTC. A day is the whole of it.

    A date, or a time without a zone, is in UTC. `today` and `yesterday` are local days, and `3h` is that long ago.
    """
    now = datetime.now(UTC)
    start = None if since is None else _bounds(since, called[0], now)[0]
    end = None if until is None else _bounds(until, called[1], now)[1]
    if start and end and start > end:
        raise BadData(f"{called[0]} is after {called[1]}")
    return start, end


def span(since: str | None, until: str | None, called: tuple[str, str] = _FLAGS) -> Span:
    start, end = ((at - _EPOCH) // timedelta(milliseconds=1) if at else None for at in period(since, until, called))
    return start, end


def _bounds(text: str, called: str, now: datetime) -> tuple[datetime, datetime]:
    """The first and the last instant that `text` means."""
    text = text.strip().upper()
    try:
        if text in _DAYS_AGO:
            day = now.astimezone().date() - _DAYS_AGO[text] * _DAY
            return _local_start(day), _local_start(day + _DAY) - _INSTANT
        if text[-1:] in _UNITS and text[:-1].strip().isdecimal():
            at = now - timedelta(seconds=_UNITS[text[-1]] * int(text[:-1]))
            return at, at
        at = datetime.fromisoformat(text)
        at = at.replace(tzinfo=at.tzinfo or UTC).astimezone(UTC)
        return at, at + (_DAY - _INSTANT) if len(text) <= len("2027-01-02") else at
    except (ValueError, OverflowError):
        examples = "2027-01-02, 2027-01-02T07:30:00Z, yesterday, today, 3h or 7d"
        raise BadData(f"{called} is no time; write it like {examples}") from None


def _local_start(day: date) -> datetime:
    """Daylight saving makes a day 23 or 25 hours long, and in some zones skips or repeats its midnight."""
    midnights = (datetime.combine(day, time(fold=fold)).timestamp() for fold in (0, 1))
    return datetime.fromtimestamp(min(at for at in midnights if date.fromtimestamp(at) >= day), UTC)
