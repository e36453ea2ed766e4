"""Cost and calls outside, by day, project and model. Sizes are percentages, so the charts fit any width."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

from recorderd.fleet.index.view import Group, View
from recorderd.ui import filters
from recorderd.ui.library import Library
from recorderd.ui.session import Row
from recorderd.ui.session_list import filter_bar
from recorderd.ui.urls import Address
from recorderd_format import limits

_GROUPS: dict[str, Group] = {"project": "project", "model": "model"}
_COLOURS = 6  # and a grey for the rest
_FEWEST_DAYS = 14
_LABELS = 5


class Segment(NamedTuple):
    series: int
    value: float
    top: float
    height: float


class Column(NamedTuple):
    day: date
    left: float
    total: float
    segments: list[Segment]
    is_labelled: bool


class Chart(NamedTuple):
    columns: list[Column]
    width: float  # of a column
    most: float  # at the top of the scale


def charts(library: Library, view: View, address: Address) -> dict[str, Any]:
    shared, wanted = filter_bar(library, view, address), filters.filter_of(address)
    by = _GROUPS[address.choice("by", _GROUPS, "project")]

    def sums(*groups: Group) -> list[Row]:
        key = groups, shared["chosen"].link(""), date.today()
        return library.remember(key, lambda: view.sums(wanted, *groups))

    tables = {group: sorted(sums(group), key=_weight, reverse=True) for group in _GROUPS.values()}
    series = {_key(row, by): place for place, row in enumerate(tables[by][:_COLOURS])}
    daily = [row for row in sums("day", by) if row["day"]]
    days = _days({row["day"] for row in daily}, filters.days_of(address))
    return shared | {
        "by": by,
        "tables": tables,
        "series": [*series, *(["others"] if tables[by][_COLOURS:] else [])],
        "charts": {figure: _chart(days, daily, by, figure, series) for figure in ("cost_usd", "outside")},
        "uncharted": sum(row["sessions"] for row in daily if not str(days[0]) <= row["day"] <= str(days[-1])),
        "key_of": _key,
    }


def _key(row: Row, by: Group) -> str | None:
    key: str | None = row["project_dir" if by == "project" else by]
    return key


def _weight(row: Row) -> tuple[float, int, int]:
    return row["cost_usd"] or 0, row["outside"], row["sessions"]


def _days(used: set[str], asked: tuple[date, date] | None) -> list[date]:
    """A date in the future is some clock's fault, and must not push the real ones off the chart."""
    past = [date.fromisoformat(day) for day in used if "1971" < day <= str(date.today())] or [date.today()]
    first, last = asked or (max(past) - timedelta(_FEWEST_DAYS - 1), max(past))
    count = min((last - min(first, *past)).days + 1, limits.CONSOLE_CHART_DAYS)
    return [last - timedelta(back) for back in reversed(range(count))]


def _chart(days: list[date], rows: Sequence[Row], by: Group, figure: str, series: Mapping[str | None, int]) -> Chart:
    values = defaultdict[str, Counter[int]](Counter)
    for row in rows:
        values[row["day"]][series.get(_key(row, by), _COLOURS)] += row[figure] or 0
    most, width = _round_up(max(values[str(day)].total() for day in days)), 100 / max(len(days), 7)
    most = max(most, 2 if figure == "outside" else 0.02) if most else 0
    every = math.ceil(len(days) / _LABELS)
    columns = [
        Column(day, place * width, parts.total(), list(_stacked(parts, most)), (len(days) - 1 - place) % every == 0)
        for place, day in enumerate(days)
        for parts in [values[str(day)]]
    ]
    return Chart(columns, width, most)


def _stacked(parts: Counter[int], most: float) -> Iterator[Segment]:
    top = 100.0
    for series, value in sorted((+parts).items()):
        top -= (height := 100 * value / most)
        yield Segment(series, value, top, height)


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    if value <= 0:
        return 0
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 4, 6, 8, 10, 20) if step * power >= value)
