"""`/metrics` for Prometheus, and `/health`. Imported only when they are served, so no other daemon pays for them."""

from collections.abc import Callable
from functools import partial

import prometheus_client as prometheus
from aiohttp import web

from recorderd.daemon.daemon import Daemon
from recorderd.daemon.health import health
from recorderd.daemon.ingest.messages import Message

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 60)


def metrics_app(daemon: Daemon, open_sandboxes: Callable[[], int]) -> web.Application:
    """Counts from now on."""
    registry = _instrument(daemon, open_sandboxes)

    async def get_metrics(_: web.Request) -> web.Response:
        body = prometheus.generate_latest(registry)
        return web.Response(body=body, headers={"Content-Type": prometheus.CONTENT_TYPE_LATEST})

    async def get_health(_: web.Request) -> web.Response:
        ok = (await health(daemon))["ok"]
        return web.json_response({"ok": ok}, status=200 if ok else 503)

    app = web.Application()
    app.add_routes([web.get("/metrics", get_metrics), web.get("/health", get_health)])
    return app


def _instrument(daemon: Daemon, open_sandboxes: Callable[[], int]) -> prometheus.CollectorRegistry:
    prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = prometheus.CollectorRegistry()
    prometheus.ProcessCollector(registry=registry)
    counter = partial(prometheus.Counter, namespace="recorderd", registry=registry)
    gauge = partial(prometheus.Gauge, namespace="recorderd", registry=registry)
    histogram = partial(prometheus.Histogram, namespace="recorderd", registry=registry, buckets=_SECONDS)

    events = counter("events", "Events written to a record")
    late = counter("late_events", "Events that had waited in a spool")
    in_part = counter("partial_events", "Events that were described only in part")
    lost = counter("lost_events", "Events counted as lost")

    def count(message: Message) -> None:
        if message.lost:
            lost.inc(message.lost)
            return
        events.inc()
        if message.late:
            late.inc()
        if message.partial:
            in_part.inc()

    daemon.sequencer.on_recorded.subscribe(count)
    daemon.pipeline.on_refused.subscribe(counter("refusals", "Messages refused for good").inc)
    outside = counter("calls_outside", "Calls outside their admission")
    daemon.committer.on_durable.subscribe(lambda _, batch: outside.inc(len(batch.outside)) if batch.outside else None)
    write_failures = counter("write_failures", "Failed attempts to open, write or sync a record")
    daemon.committer.on_failure.subscribe(write_failures.inc)
    daemon.committer.on_round.subscribe(histogram("sync_seconds", "Time to sign, write and sync one round").observe)
    gauge("open_records", "Records held open").set_function(daemon.records.__len__)
    gauge("connections", "Connections of hooks").set_function(daemon.connections.limit.__len__)
    gauge("sandboxes", "Open sandboxes").set_function(open_sandboxes)

    lags = histogram("vouch_lag_seconds", "From a line to its statement or token", ["kind", "url"])
    backlogs = gauge("vouch_backlog", "Records that wait for the party", ["kind", "url"])
    failures = counter("vouch_failures", "Failed requests to the party", ["kind", "url"])
    for attester in daemon.tracker.attesters:
        attester.on_attested.subscribe(lags.labels(attester.kind, attester.url).observe)
        attester.on_failure.subscribe(failures.labels(attester.kind, attester.url).inc)
        backlogs.labels(attester.kind, attester.url).set_function(partial(daemon.tracker.backlog, attester))
    return registry
