"""How the console writes verdicts, times and money. Times are this machine's local ones."""

from datetime import date, datetime

from recorderd_format.lines import now_ms
from recorderd_format.local_time import utc_offset

# Each with its tone
VERDICTS = {
    "failed": ("FAILED", "bad"),
    "contradicted": ("Contradicted", "bad"),
    "outside": ("Went outside", "warn"),
    "not_closed": ("Not closed", "warn"),
    "intact": ("Intact", "good"),
}
OUTCOMES = {
    "finished": ("Finished", "idle"),
    "interrupted": ("Interrupted", "warn"),
    "api_error": ("API error", "bad"),
    "error": ("Error", "bad"),
    "open": ("Open", "idle"),
}


def local(moment: str | int | None) -> datetime | None:
    """From a line's time, or from milliseconds. A forged one may lie off the calendar."""
    try:
        if isinstance(moment, str):
            return datetime.fromisoformat(moment).astimezone()
        return None if moment is None else datetime.fromtimestamp(moment / 1000).astimezone()
    except (ValueError, OverflowError, OSError):
        return None


def day_name(day: date) -> str:
    today = date.today()
    recent = {0: "Today", 1: "Yesterday"}.get((today - day).days)
    return recent or f"{day:%a} {day.day} {day:%b}" + f" {day.year}" * (day.year != today.year)


def zone() -> str:
    return utc_offset(now_ms())


def dollars(usd: float | None, at_least: bool = False) -> str:
    if usd is None:
        return "–"
    return "<$0.01" if 0 < usd < 0.005 and not at_least else f"{'≥' * at_least}${usd:,.2f}"
