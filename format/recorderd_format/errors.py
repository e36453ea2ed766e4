"""Errors whose message is written for the user: it names the cause and, where there is one, the next step."""


class RecorderdError(Exception):
    pass


class BadData(RecorderdError, ValueError):
    """The input is wrong, and trying again will not help."""


class Unreachable(RecorderdError):
    """The other party gave no usable answer; it may later."""
