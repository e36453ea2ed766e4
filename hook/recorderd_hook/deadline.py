"""Stops work that a file or a pattern on the agent's side could keep going for ever."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`


class Overdue(BaseException):
    """No `Exception`, so that the work does not take it for a failure of its own and go on."""


def _interrupt(*_: object) -> None:
    raise Overdue


class Deadline:
    """For a `with` block in the main thread. It breaks into a system call or a regular expression too.

    With None there is no deadline: the signals of a program that uses the Python API are its own.
    """

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds

    def __enter__(self) -> None:
        if self._seconds is not None:
            _signal.signal(_signal.SIGALRM, _interrupt)
            _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGALRM])
            _signal.setitimer(_signal.ITIMER_REAL, self._seconds, 0.5)  # and again, should cleaning up block too

    def __exit__(self, *_: object) -> None:
        if self._seconds is not None:
            _signal.setitimer(_signal.ITIMER_REAL, 0)
