"""Bounds the work of one call's scope check. A call that would take more is recorded in part, so it counts as outside.

The line holds only what was checked, so every checker agrees with it, and has no more work than the daemon had.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, takewhile
from typing import TypeVar

from msgspec.structs import replace

from recorderd.daemon.ingest.messages import Message, TouchedLists
from recorderd_format import limits
from recorderd_format.globs import TooMuchWork, within

Result = TypeVar("Result")

_KEPT_CHARS = 1024  # of each list


def bounded(check: Callable[..., Result], message: Message, *args: object) -> Result:
    """`check(message, *args)`, of the whole message if the limit allows."""
    if not (touched := message.touched):
        return check(message, *args)
    try:
        return within(limits.SCOPE_WORK, check, message, *args)
    except TooMuchWork:
        shortest = TouchedLists(*map(_shortest, (touched.paths, touched.hosts, touched.datasets)))
    with suppress(TooMuchWork):
        return within(limits.SCOPE_WORK // 8, check, replace(message, touched=shortest, partial=True), *args)
    return check(replace(message, touched=None, partial=True), *args)


def _shortest(names: list[str]) -> list[str]:
    """Padding is long, and must not push out what it was meant to hide."""
    names = sorted(names, key=len)
    return names[: len(list(takewhile(_KEPT_CHARS.__ge__, accumulate(map(len, names)))))]
