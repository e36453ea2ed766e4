"""A span of time as a person types it. Both ends are in it, and either may be open."""

from datetime import UTC, datetime, timedelta

from recorderd_format.errors import BadData

Span = tuple[int | None, int | None]  # milliseconds since 1970

_FLAGS = ("--since", "--until")
_EPOCH = datetime.fromtimestamp(0, UTC)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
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


def time_or_age(text: str, called: str) -> int:
    """Milliseconds since 1970, from a time, the start of a day, or an age such as 90s, 15m, 12h or 7d."""
    number, unit = text.strip()[:-1].strip(), _UNITS.get(text.strip()[-1:].lower())
    if unit and number.isdecimal() and len(number) < 10:
        return (datetime.now(UTC) - _EPOCH) // timedelta(milliseconds=1) - 1000 * unit * int(number)
    try:
        return span(text, None)[0] or 0
    except BadData:
        raise BadData(f"{called} is no time or age; write it like 2027-01-02, 2027-01-02T07:30:00Z or 7d") from None


def _moment(text: str | None, called: str, into_day: timedelta) -> datetime | None:
    if text is None:
        return None
    try:
        at = datetime.fromisoformat(text := text.strip().upper())
        at += into_day if len(text) <= len("2027-01-02") else timedelta()
        return at.replace(tzinfo=at.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise BadData(f"{called} is no time; write it like 2027-01-02 or 2027-01-02T07:30:00Z") from None
