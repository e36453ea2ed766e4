"""Checks many records, on every core."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.linked import LinkedVerifier
from recorderd.audit.verify.parallel import parallel_map
from recorderd.audit.verify.reading import BLOCK_BYTES
from recorderd.audit.verify.storage import FOLDERS, Storage
from recorderd.audit.verify.verdict import Verdict
from recorderd.audit.verify.verifier import unreadable
from recorderd_format import names

T = TypeVar("T")
RecordCheck = Callable[..., Verdict]  # checks one record, and takes the options of `LinkedVerifier.verify`

_OF_THE_FILE = (errno.EACCES, errno.EPERM, errno.ENOENT, errno.ELOOP, errno.ENAMETOOLONG, errno.EIO)
_LONG_BYTES = 16 * BLOCK_BYTES  # a longer record gets all the cores to itself


def verify_each(
    paths: Sequence[str], demands: Demands, extract: Callable[[RecordCheck], T], storage: Storage = FOLDERS
) -> Iterator[T]:
    """What `extract` makes of each record, in order. It may run in another process, so its result should be small."""
    verifier = LinkedVerifier(demands, storage)
    for path in paths:  # before any fork, so that every process knows the long boundary records
        if os.path.basename(path).startswith(names.BOUNDARY_PREFIX) and (storage.size(path) or 0) >= BLOCK_BYTES:
            with suppress(OSError):
                verifier.verify(path)

    def one(path: str, parallel: bool) -> T:
        return extract(partial(check_one, verifier, path, parallel=parallel))

    sized = ((path, _LONG_BYTES if (size := storage.size(path)) is None else size) for path in paths)
    for long, group in groupby(sized, lambda pair: pair[1] >= _LONG_BYTES):
        if long:
            yield from (one(path, True) for path, _ in group)
        else:
            for results in parallel_map(lambda job: [one(path, False) for path in job], _jobs(group), parallel=True):
                yield from results


def check_one(verifier: LinkedVerifier, path: str, **options: Any) -> Verdict:
    """One of many: a file that cannot be read gets a verdict, and does not end the check."""
    try:
        return verifier.verify(path, **options)
    except OSError as error:
        if error.errno not in _OF_THE_FILE:
            raise
        return unreadable(path, error)


def _jobs(sized: Iterable[tuple[str, int]]) -> Iterator[list[str]]:
    job, total = [], 0
    for path, size in sized:
        job.append(path)
        total += size + 1024  # opening a file is work too
        if total >= BLOCK_BYTES:
            yield job
            job, total = [], 0
    if job:
        yield job
