"""Keeps what is staged in the user's repository, which `git status` tells a model and a copy must have too.

It is kept as a tree: `LIST`, for `git update-index --index-info`, and each staged file under its id.
"""

from __future__ import annotations

from recorderd_format import limits
from recorderd_journal.snapshots import left_out
from recorderd_journal.snapshots.git import EMPTY_TREE, Git
from recorderd_journal.snapshots.repository import Repository, users_git

LIST = b"list"

_WITHOUT_BLOB = (b"000000", b"160000")  # a deletion, a submodule
_BATCH_BYTES = 16 * limits.MIB


def keep_staged(repository: Repository, store: Git, prefix: bytes, pathspecs: list[bytes]) -> str:
    """Returns the tree, or nothing if nothing is staged. What a snapshot would leave out is left out here too."""
    theirs = users_git(repository.top)
    asked = "diff-index", "--cached", "--raw", "-z", "--no-renames", "--ita-invisible-in-index", "--diff-filter=u"
    fields = theirs.entries(*asked, repository.head or EMPTY_TREE, "--", *pathspecs)
    staged = [(*about.split()[1:4:2], path) for about, path in zip(fields[::2], fields[1::2], strict=False)]
    if not staged or len(staged[0][1]) != len(EMPTY_TREE):  # the store knows files by their SHA-1
        return ""
    blobs = {
        blob
        for mode, blob, path in staged
        if mode not in _WITHOUT_BLOB and not left_out.by_name_or_size(path.removeprefix(prefix), 0)
    }
    held = _sizes(store, blobs).keys()
    _copy(theirs, store, _sizes(theirs, blobs - held))
    kept = _sizes(store, blobs)
    lines = [b"%b %b\t%b\0" % entry for entry in staged if entry[0] in _WITHOUT_BLOB or entry[1] in kept]
    listed = store("hash-object", "-w", "--stdin", given=b"".join(lines)).strip()
    entries = sorted([(LIST, listed), *((blob, blob) for blob in kept)])
    tree = b"".join(b"100644 %b\0%b" % (name, bytes.fromhex(blob.decode())) for name, blob in entries)
    return store.line("hash-object", "-t", "tree", "-w", "--stdin", given=tree)  # `mktree` would not sync it


def _sizes(git: Git, blobs: set[bytes]) -> dict[bytes, int]:
    """Of those that it has."""
    lines = git("cat-file", "--batch-check", given=b"".join(blob + b"\n" for blob in blobs), may_fail=True)
    return {words[0]: int(words[2]) for words in map(bytes.split, lines.splitlines()) if words[1:2] == [b"blob"]}


def _copy(theirs: Git, store: Git, sizes: dict[bytes, int]) -> None:
    """These differ from the files in the folder: they were changed again, or a filter made them."""
    wanted = [blob for blob, size in sizes.items() if not left_out.by_name_or_size(b"file", size)]
    while wanted:
        batch, total = [], 0
        while wanted and total < _BATCH_BYTES:
            batch.append(wanted.pop())
            total += sizes[batch[-1]]
        output, end, commands = theirs("cat-file", "--batch", given=b"\n".join([*batch, b""])), 0, []
        for blob in batch:
            start = output.index(b"\n", end) + 1
            end = start + sizes[blob] + 1
            if not left_out.is_private_key(content := output[start : end - 1]):
                commands.append(b"blob\ndata %d\n%b\n" % (len(content), content))
        # Not as a batch, which git may lose without a word.
        store("-c", "core.fsyncMethod=fsync", "fast-import", "--quiet", given=b"".join(commands))
