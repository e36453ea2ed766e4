"""What the readers of system calls have in common."""

from collections.abc import Callable, Sequence

from recorderd_format.observations import Kind, Observation

# A file's: what is done with it, its real and absolute path, and whether all below it goes along. These are so many
# that an `Observation` is made only of one that is new.
Access = tuple[Kind, bytes, bool]
Sighting = Access | Observation

# Takes the calling thread, its process and the call's six arguments.
Reader = Callable[[int, int, Sequence[int]], Sequence[Sighting]]


class WouldBlock(Exception):
    """The call reads an empty socket that does not block. It gets the kernel's answer of this moment, EAGAIN, from the
    observer: were it let go on, data could arrive in between and be read unseen.
    """


def signed(argument: int) -> int:
    """An `int`, such as a descriptor. The kernel ignores the upper half of its register."""
    return ((argument + 0x80000000) & 0xFFFFFFFF) - 0x80000000
