"""Whether the daemon can write, found out by writing."""

import asyncio
import os
import time
from typing import Any

from recorderd.daemon.ingest.pipeline import Recorder
from recorderd.daemon.store.open_records import RECORDER
from recorderd_durable import files

_RECENT_SECONDS = 5
_SLOWEST_SECONDS = 5


async def health(recorder: Recorder) -> dict[str, Any]:
    """A witness or authority in trouble is reported, but is no failure: restarting the daemon would not mend it."""
    error = None
    try:
        await asyncio.wait_for(asyncio.to_thread(_probe, recorder), _SLOWEST_SECONDS)
    except TimeoutError:
        error = f"a write took more than {_SLOWEST_SECONDS} s"
    except OSError as failure:
        error = f"cannot write in {recorder.config.folder.records}: {failure.strerror}"
    if not error and time.monotonic() < recorder.committer.failed_at + _RECENT_SECONDS:
        error = "a record could not be written just now; see the log"
    return {
        "ok": not error,
        **({"error": error} if error else {}),
        "recorder": RECORDER,
        "parties": [
            {"kind": party.kind, "url": party.url, "backlog": backlog, "trouble": party.trouble or None}
            for party, backlog in recorder.vouching.backlogs().items()
        ],
    }


def _probe(recorder: Recorder) -> None:
    path = files.draft_name(recorder.config.folder.records / "probe")
    files.create(path, bytes(4096))
    os.unlink(path)
