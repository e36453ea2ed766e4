"""A cap on open connections that evicts old ones, so that clients who hold on cannot keep new ones out."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from math import inf
from typing import Generic, TypeVar

C = TypeVar("C", bound=Hashable)


class ConnectionLimit(Generic[C]):
    """Past `most`, the idlest connection of the largest group is removed and passed to `evict`."""

    def __init__(self, most: int, evict: Callable[[C], object]) -> None:
        self._most = most
        self._evict = evict
        self._groups: dict[Hashable, OrderedDict[C, None]] = {}  # each with its idlest first
        self._group_of: dict[C, Hashable] = {}

    def __len__(self) -> int:
        return len(self._group_of)

    def __iter__(self) -> Iterator[C]:
        """Over a copy, so connections may be removed meanwhile."""
        return iter(list(self._group_of))

    def add(self, connection: C, group: Hashable = None, most_in_group: float = inf) -> None:
        """A group is one client's connections. Past `most_in_group`, it loses its own idlest."""
        members = self._groups.setdefault(group, OrderedDict())
        members[connection] = None
        self._group_of[connection] = group
        if len(members) > most_in_group or len(self) > self._most:
            idlest = next(iter(members if len(members) > most_in_group else max(self._groups.values(), key=len)))
            self.remove(idlest)
            self._evict(idlest)

    def touch(self, connection: C) -> None:
        """Marks it as just used. Like `remove`, it ignores a connection that is gone."""
        if connection in self._group_of:
            self._groups[self._group_of[connection]].move_to_end(connection)

    def remove(self, connection: C) -> None:
        if connection in self._group_of:
            group = self._group_of.pop(connection)
            del self._groups[group][connection]
            if not self._groups[group]:
                del self._groups[group]

    def group_size(self, group: Hashable) -> int:
        return len(self._groups.get(group, ()))
