"""Keeps a failure to record from raising into the agent."""

import functools
import logging
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from recorderd_format.errors import BadData
from recorderd_format.text import printable

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def never_raises(work: Callable[Arguments, Result]) -> Callable[Arguments, Result | None]:
    """A failure goes to the `recorderd` logger, which is stderr unless the program says otherwise, and gives None."""

    @functools.wraps(work)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result | None:
        try:
            return work(*args, **kwargs)
        except Exception as error:
            # Only an expected error's message is shown, since another could quote content.
            cause = printable(str(error)) if isinstance(error, OSError | BadData) else type(error).__name__
            logging.getLogger("recorderd").warning("recorderd: %s failed: %s", guarded.__qualname__, cause)
            return None

    return guarded
