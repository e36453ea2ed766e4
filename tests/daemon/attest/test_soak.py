"""The soak of `make bench`, small."""

from bench.soak import soak


def test_every_record_of_a_small_honest_fleet_passes_strict_through_restarts_and_outages(folder):
    outcome = soak(folder / "soak", sessions=40, seconds=10, seed=3, longest=2)
    assert outcome.passed == outcome.records >= 40
