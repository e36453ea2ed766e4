"""The agent's side: describe an event without its content, and deliver the description.

A hook is a new process twice for every tool call, so imports are its main cost. This package uses the standard
library alone, and on its usual path none of `re`, `json`, `socket`, `typing`, `enum` or `collections`.
"""

import os

from recorderd_format.errors import BadData


def warn(what: str, error: BaseException | None = None) -> None:
    """Write to stderr. Only the message of an expected error is shown, since another could quote content."""
    cause = f": {error if isinstance(error, OSError | BadData) else type(error).__name__}" if error else ""
    try:
        from recorderd_format.text import printable

        os.write(2, f"recorderd: {printable(what + cause)}\n".encode())
    except (OSError, ImportError):
        pass
