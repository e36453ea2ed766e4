"""Times for a person to read, in the zone of `TZ`. JSON and files keep UTC."""

import time


def local_time(ms: int, layout: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    """With the zone in force at that moment, so that the hour which daylight saving repeats is told apart."""
    return time.strftime(layout, time.localtime(ms // 1000))


def zone_at(ms: int) -> str:
    return local_time(ms, "%Z")


def local_clock(ms: int, *, millis: bool = False) -> str:
    return local_time(ms, "%H:%M:%S") + (f".{ms % 1000:03}" if millis else "")


def utc_offset(ms: int) -> str:
    """Such as "UTC+01:00", or "UTC"."""
    offset = local_time(ms, "%z")
    return "UTC" if offset == "+0000" else f"UTC{offset[:3]}:{offset[3:5]}"


def local_day(ms: int) -> str:
    """A heading for clock times, such as "2027-01-04, local time (UTC+01:00)"."""
    return f"{local_time(ms, '%Y-%m-%d')}, local time ({utc_offset(ms)})"
