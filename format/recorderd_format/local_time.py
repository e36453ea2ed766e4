"""Times for a person to read, in the zone of `TZ`. JSON and files keep UTC."""

import time


def local_time(ms: int, layout: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    """With the zone in force at that moment, so that the hour which daylight saving repeats is told apart."""
    return time.strftime(layout, time.localtime(ms // 1000))


def zone_at(ms: int) -> str:
    return local_time(ms, "%Z")
