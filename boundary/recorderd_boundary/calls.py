"""What the readers of system calls have in common."""

from collections.abc import Callable, Sequence

from recorderd_format.observations import Kind, Observation

# A file's: what is done with it, its real and absolute path, and whether all below it goes along. These are so many
# that an `Observation` is made only of one that is new.
Access = tuple[Kind, bytes, bool]
Sighting = Access | Observation

# Takes the calling thread, its process and the call's six arguments.
Reader = Callable[[int, int, Sequence[int]], Sequence[Sighting]]


def signed(argument: int) -> int:
    """An `int`, such as a descriptor. The kernel ignores the upper half of its register."""
    return ((argument + 0x80000000) & 0xFFFFFFFF) - 0x80000000
