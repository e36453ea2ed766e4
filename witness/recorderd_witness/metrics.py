"""What `/metrics` shows. It needs no token, so it names no key and no session."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_PREFIX = "recorderd_witness"


class WitnessMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()  # its own, as one process may run several witnesses
        ProcessCollector(registry=registry)
        heads = Counter("heads", "Heads sent in, by what became of them", ["outcome"], _PREFIX, registry=registry)
        self.remembered, self.repeated, self.unsigned, self.conflicting = (
            heads.labels(outcome) for outcome in ("remembered", "repeated", "unsigned", "conflicting")
        )
        self.refusals = Counter("refusals", "Requests refused, by HTTP status", ["status"], _PREFIX, registry=registry)
        self.connections = Gauge("connections", "Open connections", (), _PREFIX, registry=registry)
        self.commit_seconds = Histogram(
            "commit_seconds",
            "Time for one commit, which waiting requests share",
            namespace=_PREFIX,
            registry=registry,
            buckets=(0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10),
        )
