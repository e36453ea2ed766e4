"""Checks packs on the workers of a Dask cluster. Their verdicts come back to be added up here."""

import os
import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from recorderd.audit.collection.survey import Survey
from recorderd.audit.collection.verifier import RecordCheck, check_one, verify_each
from recorderd.audit.packs.catalog import Catalog
from recorderd.audit.packs.files import Files
from recorderd.audit.packs.storage import PackStorage
from recorderd.audit.packs.stores import is_url
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.linked import LinkedVerifier
from recorderd.version import __version__
from recorderd_durable.files import read_file
from recorderd_format import limits
from recorderd_format.errors import BadData, Unreachable

T = TypeVar("T")

_TASK_RECORDS = 500
_TASKS_AHEAD = 4  # for each thread of the cluster


class _Briefing(NamedTuple):
    """What a worker needs besides the packs."""

    demands: Demands
    roots: bytes | None  # the content of `demands.ca_file`
    files: Files
    catalog: Catalog
    packs: list[str]


def verify_on_cluster(
    address: str, survey: Survey, demands: Demands, extract: Callable[[RecordCheck], T]
) -> Iterator[T]:
    """As `verify_each` over the survey's records. Loose ones are checked here, since no worker need see this disk."""
    storage = survey.storage
    assert isinstance(storage, PackStorage)
    if not address.strip():  # with none, Dask would start a cluster of its own
        raise BadData("--cluster needs a scheduler's address, such as tcp://HOST:8786")
    if demands.statements or demands.timestamps or demands.proofs:
        raise BadData("--witness, --timestamps and --proofs are for one session, which needs no --cluster")
    if not (packs := {pack: None for name in (*survey.packs, *survey.singly) if (pack := storage.pack_of(name))}):
        raise BadData("--cluster spreads packs, and there is none here; `recorderd archive` makes them")
    _distributed()
    loose = [record for record in survey.records if not storage.pack_of(record)]
    yield from verify_each(loose, demands, extract, storage)  # it forks, so before the client has threads

    roots = read_file(demands.ca_file, limits.TSA_ROOTS_BYTES, bytes) if demands.ca_file else None
    briefing = pickle.dumps(_Briefing(demands, roots, storage.files.for_another_host(), storage.catalog, [*packs]))
    with _connected(address) as client:
        shared = client.submit(bytes, briefing)  # a task, which Dask runs again if its worker dies
        running: deque[Any] = deque()
        for records in _tasks(survey):
            running.append(client.submit(_check, __version__, shared, tuple(records), extract, pure=False))
            while len(running) > _TASKS_AHEAD * max(1, sum(client.nthreads().values())):
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()


def _tasks(survey: Survey) -> Iterator[list[str]]:
    for pack, records in groupby(survey.records, survey.storage.pack_of):
        while pack and (some := list(islice(records, _TASK_RECORDS))):
            yield some


def _distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise BadData("--cluster needs Dask: pip install 'recorderd[cluster]'") from None
    return distributed


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    distributed, seconds = _distributed(), limits.CLUSTER_WAIT_SECONDS
    try:
        client = distributed.Client(address, timeout=seconds, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise Unreachable(f"there is no Dask scheduler to use at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=seconds)
            yield client
        except (distributed.KilledWorker, CancelledError, OSError, ImportError) as error:
            raise Unreachable(f"the cluster at {address} failed, so there is no verdict: {error}") from None


def _check(version: str, briefing: bytes, records: Sequence[str], extract: Callable[[RecordCheck], T]) -> list[T]:
    if version != __version__:
        raise BadData(f"a worker has recorderd {__version__}, and this is {version}: install the same on all")
    verifier, _ = _verifier(briefing)
    return [extract(partial(check_one, verifier, record, parallel=False)) for record in records]


@lru_cache(maxsize=1)
def _verifier(pickled: bytes) -> tuple[LinkedVerifier, object]:
    """With the file of roots, which lasts as long as it is held."""
    briefing: _Briefing = pickle.loads(pickled)
    for pack in (pack for pack in briefing.packs if not is_url(pack)):
        if not os.access(path := briefing.files.path(pack), os.R_OK):
            raise Unreachable(f"a worker cannot read {path}, so there is no verdict: use a store or a shared folder")
    demands, roots = briefing.demands, None
    if briefing.roots is not None:
        roots = tempfile.NamedTemporaryFile(buffering=0, suffix=".pem")
        roots.write(briefing.roots)
        demands = replace(demands, ca_file=Path(roots.name))
    return LinkedVerifier(demands, PackStorage((), briefing.files, briefing.catalog)), roots
