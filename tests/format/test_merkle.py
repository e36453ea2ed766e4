from hashlib import sha256

import pytest

from recorderd_format.errors import BadData
from recorderd_format.merkle import MerkleTree, proven_root

# The leaves and root that Certificate Transparency's implementations test with.
LEAVES = ["", "00", "10", "2021", "3031", "40414243", "5051525354555657", "606162636465666768696a6b6c6d6e6f"]
ROOT = "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328"


def split(leaves):
    return 1 << (len(leaves) - 1).bit_length() - 1


def tree_hash(leaves):
    """RFC 9162's recursive definition, and below that of a path."""
    if len(leaves) == 1:
        return sha256(b"\0" + leaves[0]).digest()
    return sha256(b"\1" + tree_hash(leaves[: split(leaves)]) + tree_hash(leaves[split(leaves) :])).digest()


def path(index, leaves):
    if len(leaves) == 1:
        return []
    left, right = leaves[: split(leaves)], leaves[split(leaves) :]
    if index < len(left):
        return [*path(index, left), tree_hash(right).hex()]
    return [*path(index - len(left), right), tree_hash(left).hex()]


def test_the_root_is_certificate_transparencys():
    assert MerkleTree([*map(bytes.fromhex, LEAVES)]).root.hex() == ROOT


def test_trees_of_every_shape_have_the_rfcs_paths_and_each_proves_its_own_leaf_alone():
    for size in range(1, 40):
        leaves = [bytes([number]) * 32 for number in range(size)]
        tree = MerkleTree(leaves)
        assert tree.root == tree_hash(leaves)
        for index, leaf in enumerate(leaves):
            assert tree.proof(index) == {"leaf_index": index, "tree_size": size, "path": path(index, leaves)}
            assert proven_root(leaf, tree.proof(index)) == tree.root != proven_root(b"other", tree.proof(index))


@pytest.mark.parametrize(
    "change",
    [
        {"leaf_index": -1},
        {"leaf_index": 5},
        {"leaf_index": True},
        {"tree_size": 2**4000},
        {"tree_size": "5"},
        {"tree_size": 4},
        {"path": None},
        {"path": []},
        {"path": ["zz"] * 3},
    ],
    ids=lambda change: str(change)[:24],
)
def test_a_malformed_proof_is_bad_data(change):
    with pytest.raises(BadData):
        proven_root(b"", {**MerkleTree([b""] * 5).proof(1), **change})
