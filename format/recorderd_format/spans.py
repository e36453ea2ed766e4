"""A span of time as a person types it. Both ends are in it, and either may be open."""

from datetime import UTC, datetime, timedelta

from recorderd_format.errors import BadData

Span = tuple[int | None, int | None]  # milliseconds since 1970

_FLAGS = ("--since", "--until")
_EPOCH = datetime.fromtimestamp(0, UTC)
_REST_OF_DAY = timedelta(days=1, microseconds=-1)


def period(
    since: str | None, until: str | None, called: tuple[str, str] = _FLAGS
) -> tuple[datetime | None, datetime | None]:
    """Both ends in UTC. A time without a zone is in UTC, and a day is the whole of it."""
    start, end = _moment(since, called[0], timedelta()), _moment(until, called[1], _REST_OF_DAY)
    if start and end and start > end:
        raise BadData(f"{called[0]} is after {called[1]}")
    return start, end


def span(since: str | None, until: str | None, called: tuple[str, str] = _FLAGS) -> Span:
    start, end = ((at - _EPOCH) // timedelta(milliseconds=1) if at else None for at in period(since, until, called))
    return start, end


def _moment(text: str | None, called: str, into_day: timedelta) -> datetime | None:
    if text is None:
        return None
    try:
        at = datetime.fromisoformat(text := text.strip().upper())
        at += into_day if len(text) <= len("2027-01-02") else timedelta()
        return at.replace(tzinfo=at.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise BadData(f"{called} is no time; write it like 2027-01-02 or 2027-01-02T07:30:00Z") from None
