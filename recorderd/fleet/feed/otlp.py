"""Sends spans to a collector, over OTLP/HTTP. Headers and certificates come from `OTEL_EXPORTER_OTLP_*`."""

import logging
import os
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from recorderd.audit.verify.summary import Summary
from recorderd.fleet.feed.spans import RecordSpans, TraceSpan
from recorderd.version import __version__
from recorderd_format import limits
from recorderd_format.errors import BadData, Unreachable
from recorderd_format.text import printable
from recorderd_net.urls import without_password

_SCOPE = InstrumentationScope("recorderd", __version__)
_LONGEST_PAUSE_SECONDS = 30


class OtlpSink(logging.Handler):
    def __init__(self, url: str, on_failure: Callable[[str], None] | None) -> None:
        """With `on_failure` it tries until the collector takes the spans, and else raises `Unreachable`."""
        super().__init__()
        self._url, self._on_failure = _endpoint(url), on_failure
        self._exporter = OTLPSpanExporter(self._url)
        self._waiting: list[TraceSpan] = []
        self._why = ""
        logging.getLogger("opentelemetry").addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        """The exporter says why it failed only in its log."""
        self._why = self._why or record.getMessage()

    def start(self, record: Summary) -> RecordSpans:
        return RecordSpans(record, self._waiting.append)

    def deliver(self) -> None:
        batch, size = [], 0
        for span in self._waiting:
            batch.append(_readable(span))
            if (size := size + len(str(span.attributes))) >= limits.FEED_REQUEST_BYTES:
                self._export(batch)
                batch, size = [], 0
        if batch:
            self._export(batch)
        self._waiting.clear()

    def _export(self, spans: list[ReadableSpan]) -> None:
        pause, self._why = 1, ""
        while self._exporter.export(spans) is not SpanExportResult.SUCCESS:
            problem = without_password(f"the collector at {self._url} did not take the spans ({self._why[:300]})")
            if not self._on_failure:
                raise Unreachable(f"{problem}. The cursor stands before them")
            self._on_failure(f"{problem}. Trying again in {pause} s")
            time.sleep(pause)
            pause, self._why = min(2 * pause, _LONGEST_PAUSE_SECONDS), ""


def _endpoint(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise BadData("--otlp takes a collector's HTTP address, such as http://127.0.0.1:4318") from None
    return (parts if parts.path.strip("/") else parts._replace(path="/v1/traces")).geturl()


def _readable(span: TraceSpan) -> ReadableSpan:
    def context(number: int) -> SpanContext:
        return SpanContext(span.trace, number, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))

    start, end = (min(max(0, int(at_ms)) * 1_000_000, 2**63) for at_ms in (span.start_ms, span.end_ms))
    return ReadableSpan(
        printable(span.name),
        context(span.id),
        context(span.parent) if span.parent else None,
        _resource(span.recorder),
        {printable(name): _value(value) for name, value in span.attributes.items()},
        kind=SpanKind.CLIENT if span.is_client else SpanKind.INTERNAL,
        status=Status(StatusCode.ERROR if "error.type" in span.attributes else StatusCode.UNSET),
        start_time=start,
        end_time=max(start, end),
        instrumentation_scope=_SCOPE,
    )


@lru_cache(maxsize=1024)
def _resource(recorder: str) -> Resource:
    name = os.environ.get("OTEL_SERVICE_NAME") or "recorderd"
    return Resource.create({"service.name": name, "service.instance.id": recorder})


def _value(value: object) -> Any:
    """One value that protobuf refuses would hold up the feed for good."""
    if isinstance(value, list):
        return [printable(str(item)) for item in value]
    return value if isinstance(value, int) and abs(value) < 2**63 else printable(str(value))
