"""Logs of the long-running commands: one `key=value` line an event."""

import logging
import os
import sys
from contextlib import suppress
from typing import TextIO

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from recorderd_format.text import printable

_SYSLOG_PRIORITY = {"critical": 2, "error": 3, "exception": 3, "warning": 4, "info": 6, "debug": 7}


def configure(stream: TextIO | None = None) -> None:
    stream = stream or sys.stderr
    status = os.fstat(stream.fileno())
    # The systemd journal keeps its own time, and reads the level from a prefix.
    journal = os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
    pairs = structlog.processors.LogfmtRenderer(bool_as_flag=False)

    def render(logger: WrappedLogger, level: str, event: EventDict) -> str:
        start = f"<{_SYSLOG_PRIORITY[level]}>" if journal else f"{event.pop('timestamp')} {level:7} "
        message = event.pop("event")
        return printable(f"{start}{message} {pairs(logger, level, event)}".rstrip())

    clock: list[Processor] = [] if journal else [structlog.processors.TimeStamper(fmt="%Y-%m-%dT%H:%M:%SZ")]
    structlog.configure(
        processors=[*clock, structlog.processors.format_exc_info, render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: _Sink(stream),
    )


class _Sink:
    def __init__(self, stream: TextIO) -> None:
        self._descriptor = stream.fileno()

    def write(self, line: str) -> None:
        with suppress(OSError):  # a full disk or a reader that left must not stop the service
            os.write(self._descriptor, f"{line}\n".encode())

    debug = info = warning = error = critical = exception = write
