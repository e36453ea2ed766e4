"""A list of paths that does not grow in memory."""

from collections.abc import Iterator, Sequence
from typing import Any

from recorderd.audit.packs.scratch import Place, Scratch

_CHUNK = 1024


class NameList(Sequence[str]):
    def __init__(self) -> None:
        self._scratch = Scratch()
        self._chunks: list[Place] = []
        self._last: list[str] = []

    def append(self, name: str) -> None:
        self._last.append(name)
        if len(self._last) == _CHUNK:
            self._chunks.append(self._scratch.put("\0".join(self._last).encode(errors="surrogatepass")))
            self._last = []

    def __len__(self) -> int:
        return len(self._chunks) * _CHUNK + len(self._last)

    def __iter__(self) -> Iterator[str]:
        for number in range(len(self._chunks) + 1):
            yield from self._chunk(number)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        number, within = divmod(range(len(self))[index], _CHUNK)
        return self._chunk(number)[within]

    def _chunk(self, number: int) -> list[str]:
        if number == len(self._chunks):
            return self._last
        return self._scratch.get(self._chunks[number]).decode(errors="surrogatepass").split("\0")
