"""The programs whose arguments name hosts or files. Each module here has `read(program, words, inputs, reader)`."""

from __future__ import annotations

from recorderd_format import limits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    from recorderd_hook.touched.collector import Collector

    class CommandReader(Protocol):
        """Takes back what a program would run or fetch in its turn. `commands.py` implements it."""

        collector: Collector

        def script(self, text: str, inputs: list[str] | None = None) -> list[str]: ...
        def run(self, words: list[str], inputs: list[str]) -> list[str]: ...
        def texts(self, texts: list[str]) -> None: ...


# The module that reads each program's arguments. A command that names none of them, and no URL, is not parsed.
NETWORK_PROGRAMS = {
    program: module
    for module, programs in {
        "web": "curl wget http https xh",
        "containers": "docker podman docker-compose kubectl oc",
        "remote": "ssh slogin autossh ssh-copy-id ssh-keyscan sftp scp sshfs rsync git gh",
        "sockets": "nc ncat netcat socat telnet ftp ping ping6 traceroute dig nslookup host openssl psql pg_dump "
        "pg_dumpall pg_restore pg_isready mysql mysqldump mariadb redis-cli mongosh",
    }.items()
    for program in programs.split()
}
# These are so common that a command is parsed for their sake only if it also holds one of these signs.
_ONLY_WITH = {
    "git": (b":", b"clone"),
    "gh": (b"--hostname",),
    **dict.fromkeys(("docker", "podman"), (b"/", b"login")),
    **dict.fromkeys(("docker-compose", "kubectl", "oc"), ()),
}
_SIGNS_OF_A_HOST = (b"://", b"git@", b"/dev/tcp/", b"/dev/udp/", b"_proxy=", b"_PROXY=", b"PGHOST=")

_SEARCH = (
    "after-context before-context context max-count regexp file include exclude exclude-dir exclude-from label "
    "binary-files devices directories group-separator"
)
_RG = (
    "glob iglob type type-not type-add replace color colors sort sortr max-depth max-columns max-filesize threads "
    "encoding engine pre pre-glob ignore-file path-separator context-separator field-match-separator"
)
# Programs whose operands are files: the short and the long options that take a value, and which of those take a file.
FILE_TOOLS = {
    program: options
    for programs, options in {
        "cat tac more wc rm rmdir tee comm cmp file chmod chown chgrp shred zcat gzip gunzip bzip2 xz zstd base64 "
        "od xxd strings md5sum sha1sum sha256sum sha512sum uniq find dd": ("", "", ""),
        "head tail": ("cn", "lines bytes", ""),
        "nl truncate": ("s", "", ""),
        "less hexdump": ("p", "", ""),
        "mkdir": ("m", "mode", ""),
        "cut paste": ("bcdf", "delimiter delimiters fields output-delimiter", ""),
        "sort": ("kotST", "key output field-separator", "o output"),
        "ls": ("I", "ignore hide time-style", ""),
        "tree": ("ILPo", "", "o"),
        "du": ("d", "exclude", ""),
        "stat": ("cf", "format printf", ""),
        "touch": ("drt", "date reference", ""),
        "cp mv ln": ("St", "suffix target-directory", "t target-directory"),
        "diff": ("CFILUWx", "exclude label ignore-matching-lines", ""),
        "patch": ("dDFiop", "directory input output", "d i o directory input output"),
        "grep egrep fgrep zgrep": ("ABCdDefm", _SEARCH, "f file"),
        "rg": ("ABCdEefgjMmrTt", f"{_SEARCH} {_RG}", "f file"),
        "sed": ("efl", "expression file", "f file"),
        "awk gawk": ("eFfiv", "assign field-separator file", "f file"),
        "jq": ("fL", "arg argjson rawfile slurpfile from-file indent", "f from-file rawfile slurpfile"),
        "yq": ("Iop", "indent input-format output-format", ""),
        "tar": ("CfITX", "directory file exclude transform", "C f directory file"),
        "zip": ("P", "password", ""),
        "unzip": ("dP", "", "d"),
        "sqlite3": ("", "", ""),
        "scp": ("cDFiJloPSX", "", ""),
        "rsync": ("ef", "exclude include filter rsh rsync-path", ""),
        "curl": ("AbdeFHoTuwX", "data data-binary data-raw json header output upload-file", "o T output upload-file"),
        "wget": ("OP", "output-document directory-prefix post-file", "O P output-document directory-prefix post-file"),
    }.items()
    for program in programs.split()
}
_SEPARATORS = bytes.maketrans(b";&|()`", b"\n" * 6)
_WORD_BREAKS = bytes.maketrans(b";&|()<>`/={}$", b" " * 13)


def may_name_a_file(command: str) -> bool:
    """A quick look. `make test 2>&1 | tail -n 20` names none."""
    plain = command.encode("ascii", "replace").replace(b"\\\n", b"").translate(None, b"'\"\\")
    for harmless in (b">&1", b">&2", b">/dev/null", b"> /dev/null"):
        plain = (plain + b"\n").replace(harmless + b"/", b">").replace(harmless, b" ")
    if any(sign in plain for sign in (b">", b"<", b"*/", b"/*", b"*** ", b"git -C")):
        return True
    for line in plain.translate(_SEPARATORS).decode().split("\n"):
        words = line.split()
        for at, word in enumerate(words):
            if word in ("cd", "pushd"):
                return True
            if word.rpartition("/")[2] in FILE_TOOLS:
                if any(later.lstrip("-").strip("0123456789") not in ("", "n", "l", "la") for later in words[at + 1 :]):
                    return True
                break
    return False


def may_name_a_host(command: str) -> bool:
    """A quick look, past the quotes that could break up a program's name."""
    plain = command.encode("ascii", "replace").replace(b"\\\n", b"").translate(None, b"'\"\\")
    if "$'" in command or any(sign in plain for sign in _SIGNS_OF_A_HOST):
        return True
    programs = {name.encode() for name in NETWORK_PROGRAMS if any(map(plain.__contains__, _ONLY_WITH.get(name, [b""])))}
    pieces = (plain[at : at + limits.MIB + 32] for at in range(0, len(plain), limits.MIB))
    return any(not programs.isdisjoint(piece.translate(_WORD_BREAKS).split()) for piece in pieces)
