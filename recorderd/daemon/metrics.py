"""`/metrics` for Prometheus, and `/health`."""

from collections.abc import Iterator
from itertools import accumulate

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from recorderd.daemon import tally
from recorderd.daemon.health import health
from recorderd.daemon.sandboxes import Sandboxes
from recorderd.daemon.transport.connections import Connections

_COUNTERS = {
    "events": ("events", "Events written to a record"),
    "late": ("late_events", "Events that had waited in a spool"),
    "partial": ("partial_events", "Events that were described only in part"),
    "lost": ("lost_events", "Events counted as lost"),
    "refused": ("refusals", "Messages refused for good"),
    "outside": ("calls_outside", "Calls outside their admission"),
    "write_failures": ("write_failures", "Failed attempts to open, write or sync a record"),
}


class _Metrics(Collector):
    def __init__(self, connections: Connections, sandboxes: Sandboxes | None) -> None:
        self._connections = connections
        self._sandboxes = sandboxes

    def collect(self) -> Iterator[Metric]:
        recorder = self._connections.recorder
        for field, (name, meaning) in _COUNTERS.items():
            yield CounterMetricFamily(f"recorderd_{name}", meaning, getattr(recorder.tally, field))
        yield GaugeMetricFamily("recorderd_open_records", "Records held open", len(recorder.records.open))
        yield GaugeMetricFamily("recorderd_connections", "Connections of hooks", self._connections.count)
        yield GaugeMetricFamily("recorderd_sandboxes", "Open sandboxes", len(self._sandboxes or ()))
        syncs = HistogramMetricFamily("recorderd_sync_seconds", "Time to sign, write and sync one round")
        _observe(syncs, [], recorder.tally.synced)
        yield syncs

        party = ["kind", "url"]
        lags = HistogramMetricFamily(
            "recorderd_vouch_lag_seconds", "From a line to its statement or token", labels=party
        )
        backlogs = GaugeMetricFamily("recorderd_vouch_backlog", "Records that wait for the party", labels=party)
        failures = CounterMetricFamily("recorderd_vouch_failures", "Failed requests to the party", labels=party)
        for each, backlog in recorder.vouching.backlogs().items():
            labels = [each.kind, each.url]
            _observe(lags, labels, each.lag)
            backlogs.add_metric(labels, backlog)
            failures.add_metric(labels, each.failures)
        yield from (lags, backlogs, failures)


def _observe(family: HistogramMetricFamily, labels: list[str], durations: tally.Durations) -> None:
    bounds = [*map(str, tally.SECONDS), "+Inf"]
    family.add_metric(labels, list(zip(bounds, accumulate(durations.buckets), strict=True)), durations.total)


def metrics_app(connections: Connections, sandboxes: Sandboxes | None) -> web.Application:
    registry = CollectorRegistry()
    registry.register(_Metrics(connections, sandboxes))
    ProcessCollector(registry=registry)

    async def get_metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def get_health(_: web.Request) -> web.Response:
        ok = (await health(connections.recorder))["ok"]
        return web.json_response({"ok": ok}, status=200 if ok else 503)

    app = web.Application()
    app.add_routes([web.get("/metrics", get_metrics), web.get("/health", get_health)])
    return app
