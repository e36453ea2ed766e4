"""Keeps one client from filling the disk for all.

While space is low, a client is refused once it has written more than is left. So the heaviest goes first, and one that
writes little is served until the disk is all but full.
"""

import os
import time
from collections import defaultdict
from pathlib import Path

import structlog

from recorderd.daemon.store.record import Record, WriteBatch
from recorderd.daemon.tenant import Client
from recorderd_format import limits

log = structlog.get_logger()

_BLOCK = 4096
_NEW_RECORD_BYTES = 5 * _BLOCK  # it has this many files, with its companions and marks
_HALF_LIFE_SECONDS = 3600  # of what a client has written, while there is room
_LOOK_AFTER_BYTES = 256 * limits.KIB


class DiskGuard:
    def __init__(self, records: Path) -> None:
        self.refused: set[Client] = set()
        self.left: int | None = None  # bytes, while space is low
        self.written: dict[Client, int] = defaultdict(int)
        self._records = records
        self._unseen = 0
        self._decayed_at = time.monotonic()

    def charge(self, record: Record, batch: WriteBatch) -> None:
        size = batch.size + _NEW_RECORD_BYTES * batch.started
        self.written[record.owner.client] += size
        self._unseen += size
        if self._unseen > _LOOK_AFTER_BYTES:
            self.look()

    def look(self) -> None:
        self._unseen = 0
        try:
            disk = os.statvfs(self._records)
        except OSError:
            return  # a write will say why
        sizes = [
            (disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize),
            (disk.f_favail * _BLOCK, disk.f_files * _BLOCK),
        ]
        # A file system with no fixed number of blocks or inodes reports none.
        self.left = min((free for free, whole in sizes if free < min(whole // 4, limits.LOW_DISK_BYTES)), default=None)
        if self.left is None:
            self.refused.clear()
            return
        most = max(self.left, limits.LIGHT_WRITER_BYTES)
        before, self.refused = self.refused, {client for client, size in self.written.items() if size > most}
        for client in self.refused - before:
            log.error("the disk is low; refusing a client, whose hooks will spool", client=client, left=self.left)

    async def upkeep(self) -> None:
        self.look()
        if (now := time.monotonic()) > self._decayed_at + _HALF_LIFE_SECONDS:
            self._decayed_at = now
            if self.left is None:  # or a client that is refused could take half of what is left each hour
                kept = {client: size // 2 for client, size in self.written.items() if size > _LOOK_AFTER_BYTES}
                self.written = defaultdict(int, kept)
