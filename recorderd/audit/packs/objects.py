"""Objects in a store, by URL. obstore takes the endpoint and the credentials from the environment.

A store that fails raises `Unreachable`, which is no `OSError`, so that no reader takes it for a verdict on a file.
"""

import mmap
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from recorderd_format import limits
from recorderd_format.errors import BadData, RecorderdError, Unreachable

T = TypeVar("T")
SCHEMES = ("s3", "s3a", "gs", "az", "azure", "abfs", "abfss", "adl")
_SETTINGS = ("AWS_", "GOOGLE_", "AZURE_")
_CLIENT_SETTINGS = """
    allow_http allow_invalid_certificates connect_timeout http1_only http2_only proxy_url proxy_ca_certificate
    proxy_excludes read_timeout timeout user_agent
""".split()

_runtime_pid: int | None = None  # the process in which obstore's threads run
_fetchers: dict[int, "subprocess.Popen[bytes]"] = {}  # by the forked process that each serves
_fetcher_locks: dict[int, threading.Lock] = {}


class ObjectInfo(NamedTuple):
    size: int
    version: str  # changes when the object does


def listing(url: str) -> dict[str, ObjectInfo]:
    """All objects under a prefix, by URL."""
    return _call(_listing, url)


def info(url: str) -> ObjectInfo | None:
    return _call(_info, url)


def read_range(url: str, start: int, count: int) -> bytes:
    """The range must lie within the object."""
    if len(data := _call(_read_range, url, start, count)) != count:
        raise Unreachable(f"the store gave {len(data):,} of {count:,} bytes of {url}; try again")
    return data


def create(url: str, source: Path) -> bool:
    return _call(_create, url, source, source.stat().st_size)


def _listing(store: Any, root: str, key: str) -> dict[str, ObjectInfo]:
    return {
        f"{root}/{meta['path']}": _info_of(meta) for page in store.list(key or None, chunk_size=1000) for meta in page
    }


def _info(store: Any, root: str, key: str) -> ObjectInfo | None:
    with suppress(FileNotFoundError):
        return _info_of(store.head(key)) if key else None
    return None


def _info_of(meta: dict[str, Any]) -> ObjectInfo:
    return ObjectInfo(meta["size"], f"{meta['e_tag']} {meta['last_modified'].timestamp():.0f}")


def _read_range(store: Any, root: str, key: str, start: int, count: int) -> bytes:
    return bytes(store.get_range(key, start=start, length=count))


def _create(store: Any, root: str, key: str, source: Path, size: int) -> bool:
    from obstore.exceptions import AlreadyExistsError

    if size > limits.STORE_REQUEST_BYTES:  # obstore sets no condition on an upload in parts
        if absent := _info(store, root, key) is None:
            store.put(key, source, max_concurrency=4)  # a pack's name has its digest, so a race writes the same bytes
        return absent
    with source.open("rb") as file:  # mapped, since obstore would read a file into memory
        content = memoryview(mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ) if size else b"")
    try:
        store.put(key, content, mode="create")
    except AlreadyExistsError:
        return False
    return True


def _call(operation: Callable[..., T], url: str, *arguments: object) -> T:
    global _runtime_pid
    if (_runtime_pid := _runtime_pid or os.getpid()) != os.getpid():
        return _call_from_fork(operation, url, *arguments)
    try:
        from obstore.exceptions import BaseError
    except ImportError:
        raise BadData("an object store needs obstore: pip install 'recorderd[store]'") from None
    scheme, _, rest = url.partition("://")
    host, _, key = rest.partition("/")
    settings = tuple(item for item in os.environ.items() if item[0].startswith(_SETTINGS))
    shares = -(-cast(int, arguments[-1]) // limits.PACKED_BYTES) if operation is _create else 0
    try:
        return operation(_store(root := f"{scheme}://{host}", settings, shares), root, key, *arguments)
    except (BaseError, OSError, ValueError) as error:
        why = " ".join(str(error).partition("Debug source:")[0].split())[:600]
        if why.endswith("builder error") and " http://" in why:
            why += "; an endpoint without TLS needs AWS_ALLOW_HTTP=true"
        raise Unreachable(f"the store failed at {url}: {why}") from None


@lru_cache(maxsize=8)
def _store(root: str, settings: tuple[tuple[str, str], ...], shares: int) -> Any:
    """`settings` are in the cache's key, since a program may change its environment.

    `shares` is the size of an upload, in packs of the usual size.
    """
    from obstore.store import from_url

    patience = timedelta(seconds=limits.STORE_RETRY_SECONDS)
    options: Any = {"retry_config": {"max_retries": limits.STORE_RETRIES, "retry_timeout": patience}}
    if shares:  # obstore gives a whole request 30 s, in which a slow link would never send a pack
        given = {name.partition("_")[2].lower(): value for name, value in settings}
        client = {name: given[name] for name in _CLIENT_SETTINGS if name in given}  # options replace the environment's
        options["client_options"] = {"timeout": timedelta(seconds=shares * limits.STORE_UPLOAD_SECONDS), **client}
    return from_url(root, **options)


def _call_from_fork(operation: Callable[..., T], url: str, *arguments: object) -> T:
    """A fork has none of obstore's threads, and would wait for them for ever. So a new process works for it."""
    with _fetcher_locks.setdefault(os.getpid(), threading.Lock()):
        return _ask_fetcher(operation, url, *arguments)


def _ask_fetcher(operation: Callable[..., T], url: str, *arguments: object) -> T:
    if not (fetcher := _fetchers.get(os.getpid())):
        command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
        fetcher = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        _fetchers[os.getpid()] = fetcher
    assert fetcher.stdin and fetcher.stdout
    try:
        pickle.dump((operation, url, *arguments), fetcher.stdin)
        fetcher.stdin.flush()
        answer: T | RecorderdError = pickle.load(fetcher.stdout)
    except (OSError, EOFError, pickle.UnpicklingError):
        raise Unreachable(f"the process that read {url} has ended; try again") from None
    if isinstance(answer, RecorderdError):
        raise answer
    return answer


def _serve() -> None:
    with suppress(EOFError, BrokenPipeError):
        while True:
            try:
                answer = _call(*pickle.load(sys.stdin.buffer))
            except RecorderdError as error:
                answer = error
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()
