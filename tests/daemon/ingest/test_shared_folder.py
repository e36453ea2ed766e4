"""Two daemons on one data folder, in the test's own loop, so that their rounds fall in a known order."""

import asyncio
import gc
import json
import os
from contextlib import aclosing

from recorderd.daemon.config import Config
from recorderd.daemon.daemon import Daemon
from recorderd.daemon.ingest.sequencer import FutureReply
from recorderd.daemon.tenant import Role, Tenant
from recorderd.datadir.layout import DataFolder
from tests.support.daemon import labels, lines_of, message, verdict


async def test_of_two_that_begin_a_session_at_once_the_second_goes_on_in_a_successor(folder):
    config = Config(DataFolder(folder / "data"))
    daemons, replies = [Daemon(config, config.prepare()) for _ in "12"], [FutureReply(), FutureReply()]
    gc.unfreeze()  # this process is not a daemon's own

    for daemon, reply in zip(daemons, replies, strict=True):
        sender = Tenant(config.folder.fingerprint_key).sender(Role.HOOK, os.geteuid())
        daemon.pipeline.accept(json.dumps(message("SessionStart")).encode(), sender, reply)
    answers = await asyncio.gather(*replies)

    for daemon in daemons:
        async with aclosing(daemon.tracker):
            await daemon.release_records()
    first, second = (config.folder.records / name for name in ("s.jsonl", "s~2.jsonl"))
    assert answers == [{"ok": True, "seq": 1}] * 2
    assert (verdict(first).entries, verdict(second).entries) == (2, 2)
    assert labels(lines_of(second)[0])["successor"] == "busy"
