import collections
import dataclasses
import datetime
import decimal
import enum
import json
import pathlib
import uuid

import pydantic
import pytest

from recorderd import plain


@dataclasses.dataclass
class Point:
    x: int
    tag: bytes = b"\xff"


class Order(pydantic.BaseModel):
    due: datetime.date
    note: str | None = None


class Colour(enum.StrEnum):
    RED = "r"


class Text(str):
    pass


class Thing:
    pass


@pytest.mark.parametrize(
    ("value", "form"),
    [
        (Point(1), {"x": 1, "tag": {"$bytes": "/w=="}}),
        (Order(due="2027-01-02"), {"due": "2027-01-02", "note": None}),
        (datetime.datetime(2027, 1, 2, 3, tzinfo=datetime.UTC), "2027-01-02T03:00:00+00:00"),
        (datetime.timedelta(minutes=1), 60.0),
        ([decimal.Decimal("1.10"), pathlib.Path("a/b"), Colour.RED, Text("t")], ["1.10", "a/b", "r", "t"]),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        ({"b", "a", 3}, ["a", "b", 3]),
        (collections.OrderedDict({1: (2,), None: 0, (1, "a"): 0}), {"1": [2], "null": 0, '[1,"a"]': 0}),
        ([float("nan"), float("-inf")], ["NaN", "-Infinity"]),
        (ValueError("bad"), "ValueError: bad"),
        (Thing(), {"$type": f"{__name__}.Thing", "$repr": f"<{__name__}.Thing object>"}),
    ],
)
def test_each_kind_of_value_has_its_documented_form(value, form):
    assert repr(plain(value)) == repr(form)


def test_cycles_and_depth_are_cut_and_iterators_left_unread():
    shared, numbers = [], iter([1])
    cycle = [shared, shared]
    cycle.append(cycle)
    assert plain(cycle) == [[], [], {"$omitted": "cycle"}]
    for _ in range(5000):
        shared = [shared]
    assert json.dumps(plain(shared)).strip("[]") == '{"$omitted": "nesting"}'
    plain(numbers)
    assert list(numbers) == [1]
