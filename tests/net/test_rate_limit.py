from recorderd_net.rate_limit import RateLimit, TokenBucket


def test_a_bucket_starts_full_and_refills_no_further_than_its_burst():
    bucket = TokenBucket(rate=2, burst=10)
    bucket.charge(7, now=100)
    assert [bucket.tokens(now) for now in (100, 101, 200)] == [3, 5, 10]


def test_an_overdrawn_bucket_says_how_long_to_wait():
    bucket = TokenBucket(rate=2, burst=10)
    bucket.charge(16, now=0)
    assert [bucket.delay(now) for now in (0, 1, 3, 4)] == [3, 2, 0, 0]


def test_debt_stops_at_its_limit():
    bucket = TokenBucket(rate=5, burst=32, max_debt=1)
    bucket.charge(1000, now=0)
    assert bucket.delay(0) == 0.2


def test_an_earlier_time_neither_takes_nor_gives_tokens():
    bucket = TokenBucket(rate=1, burst=10)
    bucket.charge(5, now=100)
    assert [bucket.tokens(now) for now in (99, 100)] == [5, 5]


def test_each_client_has_a_rate_of_its_own():
    limit = RateLimit(2)
    assert [limit.admit(client, 0) for client in "aaab"] == [True, True, False, True]
    assert [limit.admit("a", 0.5) for _ in range(2)] == [True, False]


def test_a_costly_request_shuts_a_client_out_for_a_second_at_most():
    limit = RateLimit(1)
    assert [limit.admit("a", now, cost=200) for now in (0, 0.5, 1)] == [True, False, True]


def test_idle_clients_are_forgotten_and_busy_ones_are_not():
    limit = RateLimit(1)
    for client in range(100):
        limit.admit(client, 0)
    assert limit.admit("busy", 0.9) and not limit.admit("busy", 1.1)
    assert len(limit._buckets) == 1


def test_a_rate_of_zero_is_no_limit():
    limit = RateLimit(0)
    assert all(limit.admit("a", 0) for _ in range(100))
