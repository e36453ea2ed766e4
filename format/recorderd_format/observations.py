"""What a sensor saw at the boundary, and the messages in which it tells the daemon. See protocol.md."""

import os
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from recorderd_format import limits, names
from recorderd_format.errors import BadData
from recorderd_format.model_reports import ModelReport

Kind = Literal["read", "write", "exec", "connect"]
Coverage = Literal["files", "programs", "connections"]
Actor = Literal["runtime", "helper", "hook", "tool", "provider"]
Protected = Literal["signing key", "credentials", "transcripts", "process", "hook settings"]
Unseen = Literal["unreadable", "abi", "proxy", "gap", "launcher", "uncovered", "unwatched", "quota", "malformed"]

UNTRUSTED: tuple[Actor, ...] = ("tool", "helper")  # with the hook's files and the runtimes' credentials
COVERAGE: tuple[Coverage, ...] = ("files", "programs", "connections")
FORGET = b'{"forget":true}\n'  # from the daemon: a call opens or ends, so report everything anew

_Word = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_./:+-]{1,64}\Z")]
_Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{16,32}\Z")]
_Count = Annotated[int, Meta(ge=0, le=2**53)]


class Observation(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    kind: Kind
    path: str | None = None  # real, in the agent's view, relative inside the root; with `unseen`, the program
    host: str | None = None  # without an address, a name that was looked up
    address: str | None = None  # spelt as a host is: an IPv6 address in brackets
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    by: Actor = "tool"
    at_ms: _Count = 0  # since 1970; 0 stands for the moment when the daemon reads it
    unseen: Unseen | None = None
    protected: Protected | None = None  # where the sensor knows more than the path shows
    tree: bool = False  # it takes all below the path with it, as a rename or a mount does


class Sensor(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    name: _Word
    kinds: Annotated[tuple[Coverage | Literal["models"], ...], Meta(min_length=1, max_length=4)]
    watch: _Id | None = None  # promises a `last` batch under this id; without one by the close, there is a gap
    proxy: _Word | None = None  # ADDRESS:PORT of the proxy whose destinations it reports
    pid_namespace: _Word | None = None  # promises `connected`, and says how those processes are numbered


class Batch(Struct, omit_defaults=True, forbid_unknown_fields=True):
    sensor: Sensor
    id: _Id  # random; a batch that is sent again is written once
    observations: Annotated[list[Observation], Meta(max_length=limits.BATCH_OBSERVATIONS)] = []
    last: bool = False
    model_reports: Annotated[list[ModelReport], Meta(max_length=limits.BATCH_OBSERVATIONS)] = []
    at_ms: _Count = 0  # when it was made; 0 stands for the moment when the daemon reads it
    # The process of each connection to a Unix socket, which tells the hooks that it watches from others.
    connected: Annotated[list[_Count], Meta(max_length=limits.BATCH_OBSERVATIONS)] = []


class Surroundings(Struct, frozen=True, omit_defaults=True):
    """The places that a judgement depends on, all absolute and in the agent's view."""

    root: str | None = None
    keys: str | None = None  # the recorder's `keys` folder
    hook_paths: tuple[str, ...] = ()  # the hook's key, socket, spool and journal: files, or folders with all they hold
    cwd: str | None = None  # where the runtime was started, which names the folder of its transcripts
    homes: dict[str, str] = {}  # by ".claude", ".codex" or ".gemini": where a variable has moved that folder
    gateway: str | None = None  # ADDRESS:PORT of the run's own gateway
    resident: str | None = None  # and of its resident hook


class Welcome(Struct):
    """The daemon's first line to a sensor."""

    record: str  # the boundary record's session id
    policy: dict[str, Any]
    surroundings: Surroundings
    ok: bool = True


_batches = msgspec.json.Decoder(Batch)


def encode(message: Batch | Welcome) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def read_batch(data: bytes) -> Batch:
    try:
        return _batches.decode(data)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise BadData(f"not a batch of observations: {error}") from None


def pid_namespace() -> str:
    """This process's, by its inode's number."""
    with suppress(OSError):
        return str(os.stat("/proc/self/ns/pid").st_ino)
    return "unknown"


def tool_of(kind: Kind) -> str:
    return names.BOUNDARY_TOOL_PREFIX + kind
