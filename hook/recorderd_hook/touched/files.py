"""The files that a plain command spells out. A word that may be a pattern, a script or other content is none."""

from __future__ import annotations

import os

from recorderd_hook.touched.collector import UNKNOWN, Collector
from recorderd_hook.touched.options import Arguments
from recorderd_hook.touched.paths import alternatives, expanded, is_path, read_patch
from recorderd_hook.touched.programs import FILE_TOOLS

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "stdin", "stdout", "stderr", "fd", "tcp", "udp")
_MAKERS = ("touch", "mkdir", "cp", "mv", "tee")  # their operands need not exist, or look like a file's name
_IDLE = ("echo", "printf", "pwd", "true", "false", ":", "exit", "sleep", "set", "test", "[", "[[", "for", "case")
# Programs whose first operand is a pattern or a script, and the options that give it in its place.
_SCRIPTED = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "zgrep", "rg"), ("e", "regexp", "f", "file", "files")),
    **dict.fromkeys(("sed", "awk", "gawk"), ("e", "expression", "f", "file")),
    **dict.fromkeys(("jq", "yq"), ("f", "from-file")),
    **dict.fromkeys(("chown", "chgrp"), ("reference",)),
}


class Shell:
    """A shell's working folder: absolute, or empty once it cannot be told. A subshell's `cd` stays its own."""

    def __init__(self, parent: Shell | None = None, folder: str | None = None) -> None:
        self._parent, self._folder, self._previous = parent, folder, ""

    @property
    def folder(self) -> str:
        shell = self
        while shell._folder is None and shell._parent:
            shell = shell._parent
        return shell._folder or ""

    def change(self, program: str, words: list[str]) -> None:
        target = next((word for word in words if word == "-" or not word.startswith("-")), "~")
        back = program == "popd" or target == "-"
        self._previous, self._folder = self.folder, self._previous if back else _located(target, self.folder)
        self._folder = self._folder and os.path.normpath(self._folder)


def _located(word: str, folder: str) -> str:
    """An absolute path, with `*` for what only running the command would tell. Empty if its start is unknown."""
    path = expanded(word)
    if not path or path.startswith((UNKNOWN, "~")) or not (folder or path.startswith("/")):
        return ""
    return os.path.join(folder, path).replace(UNKNOWN, "*")


def add(word: str, folder: str, collector: Collector, *, surely: bool = False, spaces: bool = True) -> bool:
    """Name a word that is `surely` a file, or looks like one, or is there. Returns whether it did."""
    collector.spend()
    named = False
    for spelling in alternatives(word, collector) if "," in word else [word]:
        path = _located(spelling, folder)
        if not path or spelling in ("-", "{}") or not is_path(path) or "://" in spelling or _is_device(path):
            continue
        shaped = ("/" in spelling or "." in spelling) and not any(
            s in spelling for s in '|^\\"<>;=' + " " * (not spaces)
        )
        if not collector.in_shell:  # the command may be a query, in which ">" compares
            shaped, surely = shaped and spelling.startswith(("/", "../", "~/")) and " " not in spelling, False
        if surely or shaped or os.path.lexists(path.encode(errors="replace")):
            collector.spend(1 + len(path) // 16)
            collector.paths[path], named = None, True
    return named


def _is_device(path: str) -> bool:
    parts = os.path.normpath(path).lstrip("/").split("/")
    if parts[:3] == ["proc", "self", "fd"]:
        return len(parts) == 4
    return parts[0] == "dev" and len(parts) > 1 and parts[1] in _DEVICES and (parts[1] != "fd" or len(parts) == 3)


def read(program: str, words: list[str], inputs: list[str], folder: str, collector: Collector) -> None:
    """One program's files, or else the folder in which it runs."""
    named = 0
    if program in ("apply_patch", "applypatch"):
        for patch in words + inputs:
            named += sum(add(path, folder, collector, surely=True) for path in read_patch(patch, collector))
    elif program in FILE_TOOLS:
        operands, given = _operands(program, [word for word in words if word])
        surely, spaces = program in _MAKERS, program not in _SCRIPTED
        named = sum(add(word, folder, collector, surely=surely, spaces=spaces) for word in operands + given)
    elif program == "git" and (moves := Arguments(words, "Cc", stop=1).values("C")):
        folder = _located(os.path.join(*moves), folder)
    elif program == "for":
        named = sum(add(word, folder, collector, spaces=False) for word in words[2:] if "*" in word and "/" in word)
    if folder and not named and program not in _IDLE and collector.in_shell:
        collector.folders.add(folder)


def _operands(program: str, words: list[str]) -> tuple[list[str], list[str]]:
    """The words that stand for files: operands, and the values of options."""
    if program == "find":
        start = next((at for at, word in enumerate(words) if word not in ("-H", "-L", "-P")), 0)
        end = next((at for at, word in enumerate(words) if at >= start and word[0] in "-(!"), len(words))
        return words[start:end], []
    if program == "dd":
        return [word[3:] for word in words if word.startswith(("if=", "of="))], []
    if program == "tar" and words and not words[0].startswith("-"):
        words = ["-" + words[0].replace("f", "") + "f" * ("f" in words[0]), *words[1:]]
    if program == "zip" and (ends := {"-x", "-i"}.intersection(words)):  # patterns follow
        words = words[: min(map(words.index, ends))]
    if program == "jq":  # its --arg and their kin take two words
        taken = {at + 1 for at, word in enumerate(words) if word in ("--arg", "--argjson", "--rawfile", "--slurpfile")}
        words = [word for at, word in enumerate(words) if at not in taken]
    short, long, of_files = FILE_TOOLS[program]
    given = Arguments(words, short, long, abbreviated=False)
    operands, values = [word for word in given.operands if word[0] != "+"], given.values(*of_files.split())
    if program == "yq" and operands[:1] in (["e"], ["eval"], ["ea"], ["eval-all"]):
        del operands[0]
    if program in _SCRIPTED and not given.has(_SCRIPTED[program]):
        operands = operands[2 if operands[:1] == [UNKNOWN] and len(operands) > 2 else 1 :]  # it may hold options
    if program in ("curl", "wget") or given.has(["args", "jsonargs"]):
        operands = []
        sent = given.values("d", "data", "data-binary", "json") + [f.partition("=")[2] for f in given.values("F")]
        values += [body[1:] for body in sent if body.startswith("@")]
    elif program == "tar":
        folder = "".join(given.values("C", "directory")[-1:])
        operands = [os.path.join(folder, word) for word in operands if given.has(["c", "create"])]
    elif program in ("unzip", "sqlite3"):
        operands = operands[:1]
    elif program in ("scp", "rsync"):
        operands = [word for word in operands if ":" not in word.partition("/")[0]]
    elif program == "ln" and given.has(["s", "symbolic"]) and len(operands) == 2:
        operands[0] = os.path.join(os.path.dirname(operands[1]), expanded(operands[0]))
    return operands, values
