"""What a call names, as it is gathered."""

from __future__ import annotations

from recorderd_format import limits

UNKNOWN = "\0"  # in a command's word: text that only running the command would tell


class TooMuch(Exception):
    """Reading on would let a padded call outlast the hook."""


class Found:
    """Paths are as the call wrote them; hosts and datasets have their one spelling."""

    def __init__(self) -> None:
        self.paths: dict[str, None] = {}
        self.hosts: set[str] = set()
        self.datasets: set[str] = set()
        self.whole = True
        self._steps = limits.TOUCHED_STEPS
        self._spare = 16 * limits.TOUCHED_ENTRIES

    def spend(self, steps: int = 1) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise TooMuch

    def spend_on(self, characters: int) -> None:
        """For text that is copied, since a few assignments can double it again and again."""
        self.spend(characters // 256)

    def last_steps(self) -> None:
        """After `TooMuch`: a few steps more, once, to name the hosts in what was read until then."""
        self._steps, self._spare = max(self._steps, 0) + self._spare, 0
