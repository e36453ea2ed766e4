import pytest

from recorderd_format.errors import Unreachable
from recorderd_net.http_client import retry_later


@pytest.mark.parametrize(("header", "seconds"), [(None, None), ("soon", None), ("7", 7), ("-7", 0), ("9999", 600)])
def test_retry_after_is_kept_within_bounds(header, seconds):
    with pytest.raises(Unreachable) as raised:
        retry_later("it", 503, header)
    assert raised.value.retry_after == seconds


def test_only_statuses_that_may_pass_mean_try_later():
    for status in (200, 400, 404, 409):
        retry_later("it", status, "7")
    for status in (408, 429, 500):
        with pytest.raises(Unreachable, match=f"it answered HTTP {status}"):
            retry_later("it", status, None)
