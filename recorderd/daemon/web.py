"""The daemon's two optional HTTP listeners: the format's own event transport, and metrics with a health check."""

import asyncio
import ipaddress
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing
from itertools import accumulate

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from recorderd.daemon import tally
from recorderd.daemon.connections import Connections
from recorderd.daemon.health import health
from recorderd.daemon.recorder import Awaited, Recorder
from recorderd.daemon.sandboxes import Sandboxes
from recorderd.daemon.sources import Source
from recorderd_format import limits

_COUNTERS = {
    "events": ("events", "Events written to a record"),
    "late": ("late_events", "Events that had waited in a spool"),
    "partial": ("partial_events", "Events that were described only in part"),
    "lost": ("lost_events", "Events counted as lost"),
    "refused": ("refusals", "Messages refused for good"),
    "outside": ("calls_outside", "Calls outside their admission"),
    "write_failures": ("write_failures", "Failed attempts to open, write or sync a record"),
}


def events_app(recorder: Recorder, source: Source) -> web.Application:
    async def post_event(request: web.Request) -> web.Response:
        if _from_web_page(request):
            recorder.tally.refused += 1
            error = "send application/json to a loopback address, from a program other than a browser"
            return web.json_response({"ok": False, "error": error}, status=403)
        reply = Awaited()
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            recorder.refuse(reply, f"a message is at most {limits.MESSAGE_BYTES:,} bytes")
        else:
            recorder.accept(body, source, source.owner(None), reply)
        answer = await reply.future
        return web.json_response(answer, status=200 if answer["ok"] else 503 if "retry" in answer else 400)

    app = web.Application(client_max_size=limits.MESSAGE_BYTES + 1)
    app.router.add_post("/v1/event", post_event)
    return app


def _from_web_page(request: web.Request) -> bool:
    """A page cannot send JSON without asking first, nor leave out Origin, nor name loopback once it has rebound DNS."""
    try:
        host = request.url.host or ""
        loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = False
    browser = "Origin" in request.headers or "Sec-Fetch-Site" in request.headers
    return browser or not loopback or request.content_type != "application/json"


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


@asynccontextmanager
async def serving(app: web.Application, address: tuple[str, int], most_connections: int) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=limits.WITNESS_WAIT_MS / 1000)
    await runner.setup()

    def connection() -> asyncio.Protocol:
        assert runner.server
        for oldest in runner.server.connections[: 1 - most_connections]:
            oldest.force_close()
        return runner.server()

    try:
        with closing(await asyncio.get_running_loop().create_server(connection, *address)):
            yield
    finally:
        await runner.cleanup()
