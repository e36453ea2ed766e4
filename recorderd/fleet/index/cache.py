"""The index's files in the user's cache: one for each source and set of demands, used by one process at a time."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import fields
from hashlib import sha256
from importlib.util import find_spec

import recorderd_format
import recorderd_tsa
from recorderd.audit.verify.demands import Demands
from recorderd.fleet.index.schema import SCHEMA
from recorderd.fleet.index.stamps import stamp_of
from recorderd.version import __version__
from recorderd_durable import lock
from recorderd_durable.paths import home
from recorderd_format import limits

_DATABASE, _LOCK = ".sqlite", ".lock"
_IN_USE = b"in use"


def cache_folder() -> str:
    named = os.environ.get("XDG_CACHE_HOME", "")
    return os.path.join(named if os.path.isabs(named) else os.path.join(home(os.environ), ".cache"), "recorderd")


def cache_name(root: str, demands: Demands) -> str | None:
    """Without a suffix. None if verdicts rest on something whose changes cannot be seen: a witness's word, a pipe."""
    if demands.ask_witness or demands.statements or demands.timestamps or demands.proofs:
        return None
    if demands.ca_file and not demands.ca_file.is_file():
        return None
    if os.path.realpath(cache_folder()).startswith(os.path.join(root, "")):  # it would be among the files to list
        return None
    asked = [getattr(demands, one.name) for one in fields(demands) if one.name not in ("key_files", "witness_token")]
    return os.path.join(cache_folder(), sha256(json.dumps([root, asked], default=repr).encode()).hexdigest()[:32])


def connect(file: str, checker: str = "") -> sqlite3.Connection:
    """An index that another checker made is as good as a damaged one."""
    db = sqlite3.connect(file, check_same_thread=False)
    try:
        db.execute("PRAGMA trusted_schema = ON")  # for the triggers' `json_each`
        db.execute("PRAGMA secure_delete = FAST")  # it holds prompts
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            db.executescript(SCHEMA)
            with db:
                db.execute("INSERT INTO meta VALUES ('checker', ?)", (checker,))
        if db.execute("SELECT value FROM meta WHERE name = 'checker'").fetchone() != (checker,):
            raise sqlite3.DatabaseError("another checker made this index")
    except BaseException:
        db.close()
        raise
    return db


@contextmanager
def opened(name: str, demands: Demands, *, anew: bool) -> Iterator[sqlite3.Connection]:
    """Raises `OSError` or `sqlite3.Error` if the cache cannot be used.

    The lock's file holds the stamp that the database was left with, so that an edit to it shows, which SQLite would
    miss. After a kill there is none, and SQLite's journal makes the database whole.
    """
    _make_private(os.path.dirname(name))
    with ExitStack() as held:
        descriptor = os.open(name + _LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        held.callback(os.close, descriptor)
        _wait_for_turn(descriptor, file := name + _DATABASE)
        if anew or os.pread(descriptor, 256, 0).strip() not in (_IN_USE, _stamp(file)):
            _remove(name)
            _remove_unused(os.path.dirname(name))
        os.pwrite(descriptor, _IN_USE.ljust(256), 0)
        held.callback(lambda: os.pwrite(descriptor, _stamp(file).ljust(256), 0))
        os.close(os.open(file, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))
        yield held.enter_context(closing(connect(file, _checker(demands))))


def _make_private(folder: str) -> None:
    """Whoever could write here could have any record listed as intact."""
    above = folder
    while not os.path.exists(above):
        above = os.path.dirname(above)
    if not os.geteuid() and os.stat(above).st_uid:
        raise PermissionError(f"{above} is another user's")  # as under sudo, where they could not delete what we made
    os.makedirs(folder, 0o700, exist_ok=True)
    if (status := os.stat(folder)).st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"others can write to {folder}")
    if status.st_mode & 0o077:
        os.chmod(folder, status.st_mode & 0o700)


def _wait_for_turn(descriptor: int, file: str) -> None:
    """For as long as the other process is seen to work, since it checks what we would have to."""
    while True:
        before = _stamp(file)
        try:
            return lock.take(descriptor, limits.RECORD_INDEX_WAIT_SECONDS)
        except lock.Busy:
            if _stamp(file) == before:
                raise


def _checker(demands: Demands) -> str:
    """Stands for the code that reaches a verdict, the prices, the trusted roots, and the user's right to read."""
    ours = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    parts = ("audit/verify", "audit/collection", "audit/packs", "datadir", "fleet/index")
    folders = [*recorderd_format.__path__, *recorderd_tsa.__path__, *(os.path.join(ours, part) for part in parts)]
    files = [file.path for folder in folders for file in os.scandir(folder) if file.name.endswith(".py")]
    files += [spec.origin for spec in [find_spec("genai_prices")] if spec and spec.origin]
    # Not the change time, which moves whenever an installer links the file into another environment.
    code = [(status.st_mtime_ns, status.st_size) for status in map(os.stat, sorted(files))]
    if demands.ca_file:
        with demands.ca_file.open("rb") as file:
            roots = file.read(limits.TSA_ROOTS_BYTES + 1)
    else:
        import _ssl  # `ssl` takes ten times as long to import

        variable, default, *_ = _ssl.get_default_verify_paths()
        roots = _stamp(os.environ.get(variable, default))
    return sha256(ascii((__version__, code, roots, os.getegid(), sorted(os.getgroups()))).encode()).hexdigest()


def _stamp(file: str) -> bytes:
    return ascii(stamp_of(file)).encode()


def _remove(name: str) -> None:
    for suffix in (_DATABASE, f"{_DATABASE}-journal"):
        with suppress(FileNotFoundError):
            os.unlink(name + suffix)


def _remove_unused(folder: str) -> None:
    """Each use writes to the lock's file."""
    locks = sorted((entry.stat().st_mtime, entry.path) for entry in os.scandir(folder) if entry.name.endswith(_LOCK))
    oldest = time.time() - limits.RECORD_INDEX_IDLE_DAYS * 86_400
    for newer, (used, file) in enumerate(reversed(locks)):
        if used < oldest or newer >= limits.RECORD_INDEXES:
            with suppress(OSError), lock.Lock(file):
                _remove(file.removesuffix(_LOCK))
                os.unlink(file)
