"""`recorderd-hook`. Whatever happens it exits 0 and prints nothing: a runtime acts on a hook's status and output."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`
import os
import sys
import time

from recorderd_format import limits, names
from recorderd_hook import background, payload, runtimes, warn
from recorderd_hook.reporter import Reporter
from recorderd_hook.settings import parse_arguments

_FLUSH_SECONDS = 60

_USAGE = """\
Usage: recorderd-hook [OPTIONS] < PAYLOAD

  Describe an agent's event without its content, and send that to the recorder.

Options:
  --runtime NAME       claude-code (default), codex or gemini
  --stream             Read one payload a line, until the input ends
  --flush              Only deliver what is spooled
  --socket PATH        The daemon's socket; without one, the user's own daemon is started  [HIVE_RECORDER_SOCKET]
  --hook-dir DIR       Holds the fingerprint key and the spool  [HIVE_HOOK_DIR]
  --project-dir DIR    Paths inside it are recorded as relative  [HIVE_PROJECT_DIR]
  --journal DIR        Also keep the content there  [HIVE_JOURNAL]
  --fingerprint single Use one key for all values  [HIVE_FINGERPRINT]
  --dir DIR            The data folder of the user's own daemon  [HIVE_RECORDER_DIR]
"""


def main() -> None:
    try:
        _run(time.monotonic())
    except BaseException as error:
        warn("the hook stopped", error)
    finally:
        os._exit(0)  # nothing is buffered, and taking the interpreter down costs a tenth of a hook's time


def _run(started: float) -> None:
    _fill_closed_descriptors()
    settings, switches, unknown = parse_arguments(sys.argv[1:], as_hook=True)
    if switches & {"-h", "--help"}:
        os.write(2, _USAGE.encode())
        return
    if unknown:
        warn(f"ignoring {' '.join(unknown)}; see --help")
    if settings.via in ("plugin", "project") or os.access(runtimes.settings_file(settings.runtime, "managed"), os.F_OK):
        from recorderd_hook.precedence import in_effect

        settings = in_effect(settings)
    reporter = Reporter(settings, owns_process=True)
    if "--flush" in switches:
        reporter.flush(_FLUSH_SECONDS)
        return
    sys.setrecursionlimit(limits.PAYLOAD_NESTING + 1000)
    if "--stream" in switches:
        for read, more in payload.read_lines():
            report_payload(reporter, read, time.monotonic(), more=more)
        reporter.close()
        return
    # A Ctrl-C meant for the agent must not cost its last event. The deadline ends this process soon enough.
    for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP):
        _signal.signal(number, _signal.SIG_IGN)
    read = payload.read_one(started)
    if settings.via and settings.runtime == "claude-code":
        patience = limits.BACKGROUND_ORDER_SECONDS if background.SWITCH in switches else limits.HOOK_ORDER_SECONDS
        is_last = (read[0] or {}).get("hook_event_name") == names.SESSION_END
        background.wait_for_earlier_hooks(limits.LAST_HOOK_ORDER_SECONDS if is_last else patience)
    report_payload(reporter, read, started)


def report_payload(reporter: Reporter, read: payload.Payload, started: float, *, more: bool = False) -> None:
    fields, partial = read
    if fields is None:
        reporter.lost("the input is no JSON object")
        return
    try:
        event = runtimes.translate(fields, reporter.settings)
    except Exception as error:
        warn("the event is recorded in part", error)
        event, partial = fields, True  # type: ignore[assignment]  # as it came
    reporter.report(event, partial=partial, started=started, more=more)


def _fill_closed_descriptors() -> None:
    """Otherwise the socket or the spool would become stderr, and take its messages."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
