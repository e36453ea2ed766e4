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


class Prefixed:
    """Around a block: its `BadData`, or an error of the given `kinds`, becomes `BadData` that starts with `prefix`."""

    def __init__(self, prefix: str, *kinds: type[Exception]) -> None:
        self._prefix, self._kinds = prefix, kinds or BadData

    def __enter__(self) -> None:
        """By hand, since the hook cannot afford to import `contextlib`."""

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, self._kinds):
            raise BadData(f"{self._prefix}{error}") from None
