"""Lets one timestamp cover many heads: the Merkle tree and inclusion proofs of RFC 9162, section 2.1, with SHA-256."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

from recorderd_format.errors import BadData
from recorderd_format.names import PROOF_VERSION
from recorderd_format.statements import is_sha256


class MerkleTree:
    def __init__(self, leaves: Sequence[bytes]) -> None:
        """Needs one leaf or more. Passing an odd last node up gives the RFC's split at the largest power of two."""
        level = [_leaf(leaf) for leaf in leaves]
        self._levels = [level]
        while len(level) > 1:
            odd = level[-1:] if len(level) % 2 else []
            level = [*map(_node, level[::2], level[1::2]), *odd]
            self._levels.append(level)
        self.root = level[0]

    def proof(self, index: int) -> dict[str, Any]:
        """The fields that `proven_root` reads."""
        siblings = ((level, (index >> height) ^ 1) for height, level in enumerate(self._levels))
        path = [level[sibling].hex() for level, sibling in siblings if sibling < len(level)]
        return {"leaf_index": index, "tree_size": len(self._levels[0]), "path": path}


def proven_root(leaf: bytes, proof: Mapping[str, Any]) -> bytes:
    """The root of the tree that holds `leaf` where `proof` says."""
    index, size, path = proof.get("leaf_index"), proof.get("tree_size"), proof.get("path")
    if type(index) is not int or type(size) is not int or not 0 <= index < size <= 2**53:
        raise BadData("its leaf_index is no place in a tree of its tree_size")
    if not isinstance(path, list) or not all(map(is_sha256, path)):
        raise BadData("its path is not a list of hashes")
    on_left, last = [], size - 1  # for each level at which the node has a sibling
    while last:
        if index ^ 1 <= last:
            on_left.append(index & 1)
        index, last = index >> 1, last >> 1
    if len(path) != len(on_left):
        raise BadData(f"its path has {len(path)} hashes, where that place needs {len(on_left)}")
    digest = _leaf(leaf)
    for sibling, left in zip(map(bytes.fromhex, path), on_left, strict=True):
        digest = _node(sibling, digest) if left else _node(digest, sibling)
    return digest


def batch_imprint(root: bytes) -> bytes:
    """What the authority stamps. A head is the hash of a text that starts with `{`, so neither can be the other."""
    return sha256(PROOF_VERSION.encode() + b"\0" + root).digest()


def _leaf(leaf: bytes) -> bytes:
    return sha256(b"\0" + leaf).digest()


def _node(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()
