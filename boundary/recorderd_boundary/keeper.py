"""The keeper holds the listener beside the observer, and lets calls go on when that has died or stalled.

Without it they would wait for ever, or fail with ENOSYS once the listener was closed. It stays until the last process
under the filter has gone.
"""

import mmap
import os
import select
import signal
import struct
from typing import NoReturn

from recorderd_boundary import kernel
from recorderd_boundary.seccomp import Listener

_TICK_SECONDS = 0.25
_STALL_TICKS = 20  # counted and not timed, so that a suspended machine is no stall
_COUNT = struct.Struct("Q")


class Keeper:
    def __init__(self, listener: Listener) -> None:
        """Forks it. This process is the observer, and has no other thread yet."""
        self._takeovers = mmap.mmap(-1, _COUNT.size)
        observer = kernel.pidfd_open(os.getpid())
        self.process = os.fork()
        if not self.process:
            self._keep(listener, observer)
        os.close(observer)

    def unobserved(self) -> int:
        """A count that grows whenever calls go on that the observer has not seen."""
        count: int = _COUNT.unpack_from(self._takeovers)[0]
        return count

    def _keep(self, observed: Listener, observer: int) -> NoReturn:
        try:
            kernel.prctl(kernel.PR_SET_NAME, b"recorderd-keep")
            close_all_but(0, 1, 2, observed.descriptor, observer)
            signal.signal(signal.SIGALRM, lambda *_: None)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGALRM})
            own = Listener(observed.descriptor)
            while not own.is_deserted():
                self._take_over(own, observed, self._wait_for_trouble(observed, observer))
        finally:
            os._exit(0)

    def _wait_for_trouble(self, observed: Listener, observer: int) -> tuple[int, int]:
        """Returns how far the observer had got."""
        ticks, progress = 0, observed.progress()
        while ticks < _STALL_TICKS and not select.select([observer], [], [], _TICK_SECONDS)[0]:
            before, progress = progress, observed.progress()
            is_waited_for = observed.has_call() or (progress[1] and observed.still_waits(progress[1]))
            ticks = ticks + 1 if is_waited_for and progress == before else 0
        return progress if ticks == _STALL_TICKS else observed.progress()

    def _take_over(self, own: Listener, observed: Listener, progress: tuple[int, int]) -> None:
        self._let_go(own, progress[1])  # the call that the observer holds
        while observed.progress() == progress and not own.is_deserted():
            if own.has_call(_TICK_SECONDS):
                signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS)  # the call may be gone by now
                if call := own.receive():
                    self._let_go(own, call[0])

    def _let_go(self, own: Listener, call_id: int) -> None:
        if call_id:
            _COUNT.pack_into(self._takeovers, 0, self.unobserved() + 1)
            own.resume(call_id)


def close_all_but(*kept: int) -> None:
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor not in kept:
            os.closerange(descriptor, descriptor + 1)  # which, unlike `close`, passes over the listing's own
