"""The filters that the list and the charts share, as a URL spells them."""

from datetime import date, datetime, time, timedelta

from recorderd.fleet.index.filters import SessionFilter
from recorderd.ui.urls import Address
from recorderd.ui.words import OUTCOMES, VERDICTS
from recorderd_format.errors import BadData

NAMES = ("q", "project", "when", "outcome", "verdict", "model", "tool", "path", "host", "label")
# Each with how many days ago it begins and ends
PERIODS = {
    "today": ("Today", 0, 0),
    "yesterday": ("Yesterday", 1, 1),
    "7d": ("7 days", 6, 0),
    "30d": ("30 days", 29, 0),
}


def days_of(address: Address) -> tuple[date, date] | None:
    """The first and last local day."""
    if not (when := address.get("when")):
        return None
    if when in PERIODS:
        first, last = (date.today() - timedelta(days) for days in PERIODS[when][1:])
        return first, last
    try:
        if 1970 < (day := date.fromisoformat(when)).year < 9999:
            return day, day
    except ValueError:
        pass
    raise BadData(f"when is one of {', '.join(PERIODS)} or a day such as 2027-01-02, and not {when}")


def filter_of(address: Address) -> SessionFilter:
    def listed(name: str) -> list[str]:
        return [address.get(name)] if address.get(name) else []

    address.choice("outcome", OUTCOMES)
    address.choice("verdict", VERDICTS)
    days = days_of(address)
    return SessionFilter(
        (_midnight(days[0]), _midnight(days[1] + timedelta(1)) - 1) if days else (None, None),
        words=address.get("q"),
        projects=listed("project"),
        models=listed("model"),
        outcomes=listed("outcome"),
        verdicts=listed("verdict"),
        tools=listed("tool"),
        paths=listed("path"),
        hosts=listed("host"),
        labels=listed("label"),
    )


def _midnight(day: date) -> int:
    return int(datetime.combine(day, time()).timestamp()) * 1000
