"""The system calls that the observer is told of, and their numbers on each architecture."""

import os
from typing import NamedTuple

# name: (x86-64, arm64). From 424 on, the numbers are the same everywhere.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "read": (0, 63),  # first, since it is the most frequent
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "open_by_handle_at": (304, 265),
    "execve": (59, 221),
    "execveat": (322, 281),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "link": (86, None),
    "linkat": (265, 37),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "rmdir": (84, None),
    "truncate": (76, 45),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "lchown": (94, None),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "removexattrat": (466, 466),
    "file_setattr": (469, 469),
    "mount": (165, 40),
    "umount2": (166, 39),
    "open_tree": (428, 428),
    "open_tree_attr": (467, 467),
    "move_mount": (429, 429),
    "fsconfig": (431, 431),
    "chroot": (161, 51),
    "fchroot": (472, 472),
    "pivot_root": (155, 41),
    "setns": (308, 268),
    "connect": (42, 203),
    "bind": (49, 200),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendmmsg": (307, 269),
    "recvfrom": (45, 207),
    "recvmsg": (47, 212),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438),
    "prctl": (157, 167),
}

# io_uring opens and connects without a system call, so it is answered as absent: ENOSYS.
ABSENT = {"io_uring_setup": 425, "io_uring_enter": 426, "io_uring_register": 427}
# Calls that matter only if this argument, an address, is given. Resolvers ask who has answered.
ONLY_WITH_ARGUMENT = {"recvfrom": 4}
# `read` matters only with the sizes by which resolvers take an answer: its length over TCP, and Go's buffer for UDP.
ONLY_WITH_SIZE = {"read": (2, 1232)}
SIZE_ARGUMENT = 2
# Calls that matter only with this first argument.
ONLY_WITH_OPTION = {"prctl": 4}  # PR_SET_DUMPABLE
X32_BIT = 0x40000000


class Architecture(NamedTuple):
    audit: int  # AUDIT_ARCH_*, as a filter sees it
    seccomp: int  # the number of that call
    numbers: dict[str, int]


ARCHITECTURES = {
    "x86_64": Architecture(0xC000003E, 317, {name: both[0] for name, both in _NUMBERS.items()}),
    "aarch64": Architecture(0xC00000B7, 277, {name: both[1] for name, both in _NUMBERS.items() if both[1]}),
}


def native() -> Architecture | None:
    return ARCHITECTURES.get(os.uname().machine)
