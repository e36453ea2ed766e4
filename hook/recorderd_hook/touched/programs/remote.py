"""ssh, and the programs that reach a host through it: scp, sftp, rsync, git and gh."""

from __future__ import annotations

from recorderd_format import names
from recorderd_hook.touched import hosts
from recorderd_hook.touched.collector import UNKNOWN
from recorderd_hook.touched.options import Arguments

TYPE_CHECKING = False
if TYPE_CHECKING:
    from recorderd_hook.touched.programs import CommandReader

_SSH_SHORT = "BbcDEeFIiJLlmOoPpQRSWw"
_SHORT = {"scp": "cDFiJloPSX", "sftp": "BbcDFiJloPRSsX", "sshfs": "opF", "ssh-copy-id": "iFopt", "ssh-keyscan": "fOpTt"}
_RSYNC_LONG = (
    "address backup-dir block-size bwlimit chmod chown compare-dest copy-as copy-dest exclude exclude-from files-from "
    "filter groupmap include include-from info link-dest log-file log-file-format max-size min-size out-format "
    "partial-dir password-file port remote-option rsh rsync-path stop-at suffix temp-dir timeout usermap"
)
_GIT_LONG = (
    "branch config deepen depth exec filter git-dir jobs name namespace origin push-option receive-pack reference "
    "refmap separate-git-dir server-option shallow-exclude shallow-since strategy template upload-pack work-tree"
)
# git's commands that take a repository, and how many operands come before it.
_GIT_TRANSFERS = {"clone": 0, "fetch": 0, "pull": 0, "push": 0, "ls-remote": 0, "submodule": 1, "remote": 2}
# A URL in the words of these commands, or in these options of gh's, is only mentioned.
_GIT_PROSE = ("commit", "tag", "log", "grep", "notes", "stash", "merge", "diff", "show", "blame")
_GH_PROSE = "body title notes comment description desc homepage field raw-field jq search subject template"


def read(program: str, words: list[str], inputs: list[str], reader: CommandReader) -> None:
    if program == "git":
        _git(words, reader)
    elif program == "gh":
        _gh(words, reader)
    elif program == "rsync":
        given = Arguments(words, "BefMT@", _RSYNC_LONG, "backup group partial")
        for shell in given.values("e", "rsh"):
            reader.script(shell)
        _connect(_hosts_of_files(given.operands), Arguments([], ""), reader)
    elif program in ("scp", "sshfs"):
        given = Arguments(words, _SHORT[program])
        places = _hosts_of_files(given.operands)
        _connect(places or [word for word in given.operands if word == UNKNOWN], given, reader)
    elif program == "ssh-keyscan":
        for listed in Arguments(words, _SHORT[program]).operands:
            hosts.read_host_list(listed, reader.collector)
    else:
        given = Arguments(words, _SHORT.get(program, _SSH_SHORT + "M" * (program == "autossh")), stop=2)
        places = [(program == "sftp" and _host_of_file(place)) or place for place in given.operands]
        _connect(places, given, reader)
        if program != "sftp":
            reader.script(" ".join(given.rest) or "sh", inputs)


def _connect(places: list[str], given: Arguments, reader: CommandReader) -> None:
    """Name `[user@]host`s or URLs, and whatever ssh's options put before, behind or in place of them."""
    collector = reader.collector
    settings: dict[str, str] = {}
    for option in [
        f"proxyjump {value}" if name == "J" else value for name, value in given.options if name in ("J", "o")
    ]:
        parts = option.replace("=", " ", 1 if "=" in "".join(option.split(None, 2)[:1]) else 0).split(None, 1)
        if len(parts) == 2:
            settings.setdefault(parts[0].lower(), parts[1].lstrip("= \t").strip('" '))  # the first one counts
    host = UNKNOWN
    for place in places:
        collector.spend()
        if "://" in place and hosts.scheme_of(place) and "hostname" not in settings:
            hosts.read_address(place, collector)
            continue
        host = place.rpartition("@")[2]
        host = host.removeprefix("ssh://").partition(":")[0] if "://" in place else host
        host = settings.get("hostname", "%h")[:256].replace("%h", host[:256])
        hosts.add(host, collector)
    for jump in settings.get("proxyjump", "").split(","):
        collector.spend()
        if jump.lower() not in ("", "none"):
            hosts.read_address(jump if "://" in jump else jump.rpartition("@")[2], collector)
    if command := settings.get("proxycommand"):
        collector.spend(command.count("%h"))
        reader.script(command.replace("%h", host[:256]))
    for forward in given.values("L", "W"):
        _forward(forward, reader)


def _forward(forward: str, reader: CommandReader) -> None:
    """`…HOST:PORT`, which the server reaches for the client. Its `localhost` is the server, already named."""
    before, _, port = forward.rpartition(":")
    host = before[before.rfind("[") :] if before.endswith("]") else before.rpartition(":")[2]
    if host and "/" not in host + port and host not in ("localhost", "127.0.0.1", "[::1]"):
        hosts.add(host, reader.collector)


def _host_of_file(word: str) -> str:
    """The `[user@]host` of `[user@]host:path`, or a URL whole; empty for a local file."""
    if "://" in word and hosts.scheme_of(word):
        return word
    place, colon, _ = word.partition("]:" if word.startswith("[") or "@[" in word.partition(":")[0] else ":")
    return place + colon[:-1] if colon and "/" not in place else ""


def _hosts_of_files(words: list[str]) -> list[str]:
    return [place for word in words if (place := _host_of_file(word))]


def _git(words: list[str], reader: CommandReader) -> None:
    outer = Arguments(words, "Cc", "git-dir work-tree namespace", stop=1)
    reader.texts(outer.values("c"))
    command = "".join(outer.rest[:1])
    if command in _GIT_PROSE:
        return
    given = Arguments(outer.rest[1:], "bcjo" + {"clone": "u", "remote": "mt"}.get(command, ""), _GIT_LONG)
    reader.texts(outer.rest)
    places = given.operands[_GIT_TRANSFERS[command] :][:1] if command in _GIT_TRANSFERS else []
    places += given.values("remote", "repo") + [word for word in given.operands if word.startswith("git@")]
    for place in places:
        if "://" not in place and "::" not in place.partition("[")[0] and (host := _host_of_file(place)):
            hosts.add(host.rpartition("@")[2], reader.collector)
    if command == "clone" and places[:1] == [UNKNOWN]:
        reader.collector.hosts.add(names.MALFORMED_NAME)


def _gh(words: list[str], reader: CommandReader) -> None:
    given = Arguments(words, "btnq" + "fF" * (words[:1] == ["api"]), f"hostname repo {_GH_PROSE}")
    reader.texts(given.operands + given.values("repo"))
    remotes = [word for word in given.operands if word.startswith("git@") and ":" in word]
    for host in given.values("hostname") + _hosts_of_files(remotes):
        hosts.add(host.rpartition("@")[2], reader.collector)
