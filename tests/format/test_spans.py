import pytest

from recorderd_format.errors import BadData
from recorderd_format.lines import format_time
from recorderd_format.spans import span


@pytest.mark.parametrize(
    ("typed", "start", "end"),
    [
        ("2027-01-05", "2027-01-05T00:00:00.000Z", "2027-01-05T23:59:59.999Z"),
        (" 20270105 ", "2027-01-05T00:00:00.000Z", "2027-01-05T23:59:59.999Z"),
        ("2027-01-05t12:30:00.174z", "2027-01-05T12:30:00.174Z", "2027-01-05T12:30:00.174Z"),
        ("2027-01-05 00:30+01:00", "2027-01-04T23:30:00.000Z", "2027-01-04T23:30:00.000Z"),
        ("1970-01-01", "1970-01-01T00:00:00.000Z", "1970-01-01T23:59:59.999Z"),
    ],
)
def test_a_day_is_the_whole_of_it_and_a_time_is_in_utc_unless_it_says(typed, start, end):
    assert [format_time(ms) for ms in span(typed, typed)] == [start, end]


@pytest.mark.parametrize("typed", ["", "01/02/2027", "2027-02-30", "0001-01-01T00:00+01:00"])
def test_what_is_no_time_is_refused_by_its_flag(typed):
    with pytest.raises(BadData, match="--until is no time"):
        span(None, typed)


def test_a_span_may_be_open_but_not_backwards():
    assert span(None, None) == (None, None)
    with pytest.raises(BadData, match="--since is after --until"):
        span("2027-01-06", "2027-01-05")
