"""The orchestrator's client of the daemon's control socket."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypedDict, cast

from recorderd.datadir.layout import DataFolder
from recorderd_durable.unix_socket import SocketClient
from recorderd_format.canonical import canonical
from recorderd_format.errors import BadData, Unreachable

SERVICE_CONTROL = Path("/run/recorderd/control.sock")
_TIMEOUT = 120.0


class GatewayAddresses(TypedDict):
    """Whoever knows one of the URLs can call models in the sandbox's name."""

    urls: dict[str, str]  # a base URL for each of the gateway's upstreams
    environment: dict[str, str]  # to give to the agent
    socket: str | None  # serves the same URLs, for a sandbox without the host's network; mount its folder
    journal: str | None  # the folder of its journals; never mount it


class Sandbox(TypedDict):
    name: str
    id: str
    socket: str
    hook_dir: str
    labels: dict[str, str | int | float | bool]
    root: str | None  # None until the first session, if none was given
    uid: int | None
    policy_sha256: str | None  # None without an admission: then no call is checked
    boundary: str | None  # the session id of its boundary record, if its policy asks for one
    gateway: GatewayAddresses | None
    observer_dir: str | None  # where its observers spool; never mount it
    opened_at: str
    expires_at: str | None  # when the daemon closes it, if it was given a `ttl`
    seconds_since_event: float | None
    used_bytes: int
    max_bytes: int


class Closed(TypedDict):
    name: str
    id: str
    records: list[dict[str, Any]]  # file, ok, first_failure, entries and summary, as in `verify --json`; and more
    missing: list[str]  # the statements and tokens that did not come in time
    warnings: list[str]
    journal: str | None  # where a journal that the agent wrote in `hook_dir` now is
    gateway_journal: str | None  # the folder in which the gateway kept its model calls


class Control:
    """Raises `Unreachable` when no daemon answers, and `BadData` with the cause when it refuses."""

    def __init__(self, socket: str | os.PathLike[str] | None = None) -> None:
        self.socket = os.fspath(socket or os.environ.get("HIVE_RECORDER_CONTROL") or default_socket(DataFolder()))

    def open(
        self,
        name: str,
        *,
        admission: Mapping[str, Any] | None = None,
        labels: Mapping[str, str | int | float | bool] | None = None,
        root: str | os.PathLike[str] | None = None,
        uid: int | None = None,
        rate: float | None = None,
        max_bytes: int | None = None,
        max_observed_bytes: int | None = None,
        ttl: float | None = None,
        gateway: bool = False,
        journal: bool = False,
    ) -> Sandbox:
        """The daemon closes the sandbox `ttl` seconds from now, unless somebody has.

        With `gateway` it gets addresses on the host's gateway, which with `journal` also keeps the calls' content.
        """
        policy = None if admission is None else dict(admission)
        terms = {"admission": policy, "labels": dict(labels or {}), "uid": uid, "rate": rate, "max_bytes": max_bytes}
        terms |= {"max_observed_bytes": max_observed_bytes, "ttl": ttl}
        terms |= {"gateway": gateway or None, "journal": journal or None}
        folder = None if root is None else os.fspath(root)
        return cast(Sandbox, self._ask({"op": "open", "name": name, "root": folder, **terms}))

    def close(self, name: str, *, wait_seconds: float | None = None) -> Closed:
        return cast(Closed, self._ask({"op": "close", "name": name, "wait_seconds": wait_seconds}, wait_seconds or 0))

    def sandboxes(self) -> list[Sandbox]:
        return cast(list[Sandbox], self._ask({"op": "ls"})["sandboxes"])

    def health(self) -> dict[str, Any]:
        """`ok` is false, with an `error`, when the daemon cannot write."""
        with self._connected() as client:
            return client.ask({"op": "health"}, 10)

    def watch(self, name: str | None = None) -> Iterator[dict[str, Any]]:
        """Each call outside an admission, from when this returns until the named sandbox closes."""
        calls = self._watch(name)
        next(calls)
        return calls

    def observe(
        self,
        name: str,
        observations: Iterable[Mapping[str, Any]] = (),
        *,
        sensor: str,
        kinds: Iterable[str],
        proxy: str | None = None,
        batch_id: str | None = None,
    ) -> None:
        """Put one batch in the sandbox's boundary record. It is on disk when this returns.

        After `Unreachable`, call again with the same `batch_id` (16 to 32 hex digits), and it is written once.
        """
        batch = {
            "sensor": {"name": sensor, "kinds": list(kinds), "proxy": proxy},
            "id": batch_id or os.urandom(16).hex(),
            "observations": [dict(seen) for seen in observations],
        }
        with self._connected() as client:
            _accepted(client.ask({"op": "observe", "name": name}, _TIMEOUT))
            answer = client.ask(batch, _TIMEOUT)
            while "forget" in answer:
                answer = client.answer(time.monotonic() + _TIMEOUT)
        if answer.get("retry"):
            raise Unreachable(answer["error"])
        _accepted(answer)

    def _watch(self, name: str | None) -> Iterator[dict[str, Any]]:
        with self._connected() as client:
            client.send(canonical({"op": "watch", "name": name}) + b"\n", time.monotonic() + _TIMEOUT)
            while "closed" not in (answer := _accepted(client.answer(None))):
                yield answer

    def _ask(self, request: dict[str, Any], extra_seconds: float = 0) -> dict[str, Any]:
        with self._connected() as client:
            given = {name: value for name, value in request.items() if value is not None}
            return _accepted(client.ask(given, _TIMEOUT + extra_seconds))

    @contextmanager
    def _connected(self) -> Iterator[SocketClient]:
        try:
            with closing(SocketClient(self.socket)) as client:
                yield client
        except PermissionError:
            raise Unreachable(f"{self.socket} is for the daemon's user, root and its control group alone") from None
        except OSError as error:
            cause = error.strerror or error
            raise Unreachable(f"no daemon answers on {self.socket} ({cause}); is `recorderd serve` running?") from None


def default_socket(folder: DataFolder) -> Path:
    """The data folder's own, or else the system service's."""
    own = os.path.exists(folder.control) or not os.path.exists(SERVICE_CONTROL)
    return folder.control if own else SERVICE_CONTROL


def _accepted(answer: dict[str, Any]) -> dict[str, Any]:
    if answer.pop("ok", True) is not True:
        raise BadData(str(answer.get("error")))
    return answer
