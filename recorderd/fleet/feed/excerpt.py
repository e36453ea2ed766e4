"""Passes on only the lines of a span of time."""

from recorderd.audit.verify.summary import Summary
from recorderd.fleet.feed.feed import FeedSink, RecordSink
from recorderd.fleet.feed.tail import FeedLine
from recorderd_format.spans import Span


class Excerpt:
    def __init__(self, sink: FeedSink, span: Span) -> None:
        self._sink, self._span, self.deliver = sink, span, sink.deliver

    def start(self, record: Summary) -> RecordSink:
        return _Lines(self._sink.start(record), self._span)


class _Lines:
    def __init__(self, sink: RecordSink, span: Span) -> None:
        self._sink, (self._since, self._until), self.recall = sink, span, sink.recall

    def add(self, line: FeedLine) -> None:
        """A line that fails is always passed on, since its time is only a claim."""
        if line.step and not line.failure:
            if self._since is not None and line.step.at_ms < self._since:
                return self.recall([line.step]) if self.recall else None
            if self._until is not None and line.step.at_ms > self._until:
                return None
        return self._sink.add(line)
