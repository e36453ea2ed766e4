"""Which thread or task makes a model call."""

import sys
import threading
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import asyncio

Caller: TypeAlias = "threading.Thread | asyncio.Task[Any]"

# The task that waits while a worker thread journals its call.
WAITING: ContextVar["Caller | None"] = ContextVar("waiting_caller", default=None)


def current_caller() -> Caller:
    task = None
    if loaded := sys.modules.get("asyncio"):  # it is slow to import, and without it there are no tasks
        with suppress(RuntimeError):
            task = loaded.current_task()
    return task or WAITING.get() or threading.current_thread()


def is_running(caller: Caller) -> bool:
    return caller.is_alive() if isinstance(caller, threading.Thread) else not caller.done()
