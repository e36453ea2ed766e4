"""Collects the paths, hosts and datasets of one call, within a budget of steps."""

from recorderd_format import limits

UNKNOWN = "\0"  # in a command's word: text that only running the command would tell


class OverBudget(Exception):
    """Reading on would let a padded call outlast the hook."""


class Collector:
    """Paths are as the call wrote them; hosts and datasets have their one spelling."""

    def __init__(self) -> None:
        self.cwd = ""  # of the call's commands
        self.in_shell = False  # whether the tool is known to hand its command to a shell
        self.paths: dict[str, None] = {}
        self.folders: set[str] = set()  # in which programs run
        self.hosts: set[str] = set()
        self.datasets: set[str] = set()
        self.complete = True
        self._steps = limits.TOUCHED_STEPS
        self._reserve = 16 * limits.TOUCHED_ENTRIES

    def spend(self, steps: int = 1) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise OverBudget

    def spend_on(self, characters: int) -> None:
        """For text that is copied, since a few assignments can double it again and again."""
        self.spend(characters // 256)

    def use_reserve(self) -> None:
        """After `OverBudget`: a few steps more, once, to name the hosts in what was read until then."""
        self._steps, self._reserve = max(self._steps, 0) + self._reserve, 0
