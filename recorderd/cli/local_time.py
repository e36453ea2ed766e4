"""Times for a person at a terminal. JSON, CSV and a bare date in a flag stay UTC."""

import time


def local_day(ms: int) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(ms // 1000))


def local_clock(ms: int, *, millis: bool = False) -> str:
    return time.strftime("%H:%M:%S", time.localtime(ms // 1000)) + (f".{ms % 1000:03}" if millis else "")


def local_time(ms: int) -> str:
    return f"{local_day(ms)} {local_clock(ms)}"


def local_zone(ms: int) -> str:
    """What to say beside local times, such as "local time (UTC+01:00)". It is of that moment, since offsets change."""
    offset = time.strftime("%z", time.localtime(ms // 1000))
    return f"local time (UTC{'' if offset == '+0000' else f'{offset[:3]}:{offset[3:5]}'})"
