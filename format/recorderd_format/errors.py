"""Errors whose message is written for the user: it names the cause and, where there is one, the next step."""


class RecorderdError(Exception):
    pass


class BadData(RecorderdError, ValueError):
    """The input is wrong, and trying again will not help."""


class Unreachable(RecorderdError):
    """The other party gave no usable answer; it may later."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # seconds, if it said when
