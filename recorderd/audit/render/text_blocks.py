"""Long output, a block at a time."""

from collections.abc import Iterable, Iterator

from recorderd.audit.packs.scratch import Scratch

_BLOCK_CHARS = 256 * 1024


def in_blocks(pieces: Iterable[str]) -> Iterator[bytes]:
    block, size = [], 0
    for piece in pieces:
        block.append(piece)
        if (size := size + len(piece)) >= _BLOCK_CHARS:
            yield "".join(block).encode()
            block, size = [], 0
    yield "".join(block).encode()


def made_ahead(pieces: Iterable[str]) -> Iterator[str]:
    """Takes all the pieces now, and keeps them out of memory: for text that must be made before what precedes it."""
    scratch = Scratch()
    places = [scratch.put(block) for block in in_blocks(pieces)]
    return (scratch.get(place).decode() for place in places)
