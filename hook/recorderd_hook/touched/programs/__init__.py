"""The programs whose arguments name hosts. Each module here has `read(program, words, inputs, reader)`."""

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
_WORD_BREAKS = bytes.maketrans(b";&|()<>`/={}$", b" " * 13)


def may_name_a_host(command: str) -> bool:
    """A quick look, past the quotes that could break up a program's name."""
    plain = command.encode("ascii", "replace").replace(b"\\\n", b"").translate(None, b"'\"\\")
    if "$'" in command or any(sign in plain for sign in _SIGNS_OF_A_HOST):
        return True
    programs = {name.encode() for name in NETWORK_PROGRAMS if any(map(plain.__contains__, _ONLY_WITH.get(name, [b""])))}
    pieces = (plain[at : at + limits.MIB + 32] for at in range(0, len(plain), limits.MIB))
    return any(not programs.isdisjoint(piece.translate(_WORD_BREAKS).split()) for piece in pieces)
