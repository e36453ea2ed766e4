"""The programs that a runtime starts by itself to look for plugins and updates, known by their arguments."""

import os
import re

SSH_PROGRAMS = (b"/usr/bin/ssh", b"/bin/ssh")

# It logs in, and at most fetches. Other options could have it print a key, or run a command.
_SSH_FETCH = re.compile(
    rb"(-T\0|-o\0(BatchMode=yes|ConnectTimeout=\d+|StrictHostKeyChecking=yes|SendEnv=GIT_PROTOCOL)\0)*"
    rb"git@[\w.-]+(\0git-upload-pack '[\w./-]+')?"
)
_GIT_OPTIONS_WITH_A_VALUE = (b"-c", b"-C")


def is_helper(words: list[bytes]) -> bool:
    """Not its `git status` and the like, for which the project's repository can name a command to run."""
    match os.path.basename(words[0]):
        case b"git":
            return _git_command(words[1:]) in (b"clone", b"ls-remote") and any(map(_is_remote, words))
        case b"ssh":
            return ssh_only_fetches(words)
    # A script comes after its interpreter, and that after `env`.
    return any(
        os.path.basename(word) == b"npm" and words[n + 1 : n + 2] == [b"view"] for n, word in enumerate(words[:3])
    )


def ssh_only_fetches(words: list[bytes]) -> bool:
    return bool(_SSH_FETCH.fullmatch(b"\0".join(words[1:])))


def is_sshs_own(kind: str, path: bytes, environment: list[bytes]) -> bool:
    """Its keys and settings, the hosts that it knows, and its agent."""
    if kind == "connect":
        return any(path == os.path.realpath(entry[14:]) for entry in environment if entry.startswith(b"SSH_AUTH_SOCK="))
    return b"/.ssh/known_hosts" in path if kind == "write" else kind == "read" and b"/.ssh/" in path


def _git_command(words: list[bytes]) -> bytes:
    while words and words[0].startswith(b"-"):
        words = words[2 if words[0] in _GIT_OPTIONS_WITH_A_VALUE else 1 :]
    return b"".join(words[:1])


def _is_remote(word: bytes) -> bool:
    return word.startswith((b"https://", b"git@"))
