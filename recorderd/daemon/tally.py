"""What a daemon counts. Plain numbers, since the metrics library is loaded only when metrics are served."""

from bisect import bisect_left
from dataclasses import dataclass, field

SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 60)


@dataclass(slots=True)
class Durations:
    buckets: list[int] = field(default_factory=lambda: [0] * (len(SECONDS) + 1))
    total: float = 0

    def __call__(self, seconds: float) -> None:
        self.buckets[bisect_left(SECONDS, seconds)] += 1
        self.total += seconds


@dataclass(slots=True)
class Tally:
    events: int = 0
    late: int = 0
    partial: int = 0
    lost: int = 0
    refused: int = 0
    outside: int = 0
    write_failures: int = 0
    synced: Durations = field(default_factory=Durations)
