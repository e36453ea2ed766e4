"""The hosts and files that a shell command names: follow it through wrappers and inner shells to its programs.

A URL that is only printed, searched for or saved names nothing, until the same command hands that text to a program
that could use it: through a pipe, a substitution, or a file that it names.
"""

from __future__ import annotations

from recorderd_format import limits
from recorderd_hook.touched import files, programs
from recorderd_hook.touched.collector import UNKNOWN, Collector, OverBudget
from recorderd_hook.touched.options import Arguments
from recorderd_hook.touched.shell import Command, Script, assignment
from recorderd_hook.touched.variables import Variables, unmarked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

_KEYWORDS = ("if", "then", "elif", "else", "do", "while", "until", "!", "{", "coproc", "export")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash", "fish")
_PROXIES, _REMOTE_SHELLS = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "PGHOST"), ("GIT_SSH_COMMAND", "RSYNC_RSH")
_GROUP_ENDS = ("}", "done", "fi", "esac")
# Programs that reach no host. Filters print nothing of their words; editors may.
_FILTERS = frozenset(
    "grep egrep fgrep zgrep rg ag ack cat tee head tail sort uniq wc cut tr column less diff patch apply_patch "
    "test [ [[ case true : ls mkdir touch chmod cp mv rm".split()
)
_EDITORS = frozenset("sed awk sqlite3 jq yq basename dirname".split())
_RUNS_A_PROGRAM = {"awk": ("system(", "getline", '|"'), "sqlite3": (".system", ".shell", "|")}  # less any spaces
# `./test` and `bin/host` are likelier a project's own scripts than these programs.
_COMMON_WORDS = _FILTERS | _EDITORS | {"echo", "host", "ping", "http", "https"}
_RUNNERS = ("uv", "poetry", "pipenv", "pdm", "bundle", "conda", "mamba")  # wrappers only with `run` or `exec`

# Programs that run the command in their arguments: their short and long options that take a value, and how many
# operands come before the command.
_WRAPPERS = {
    **dict.fromkeys(("nohup", "setsid", "builtin", "busybox", "unbuffer", "torsocks", "command"), ("", "", 0)),
    **dict.fromkeys(("proxychains", "proxychains4"), ("f", "", 0)),
    **dict.fromkeys(("taskset", "chrt"), ("", "", 1)),
    **dict.fromkeys(_RUNNERS, ("np", "with python project directory extra group name prefix", 1)),
    **dict.fromkeys(("su", "runuser"), ("cgGsuw", "command group shell user", 0)),
    "sudo": ("CDghpRrTtUu", "chdir chroot close-from command-timeout group host other-user prompt role type user", 0),
    "doas": ("Cu", "", 0),
    "env": ("aCSu", "argv0 chdir split-string unset", 0),
    "exec": ("a", "", 0),
    "time": ("fo", "format output", 0),
    "nice": ("n", "adjustment", 0),
    "ionice": ("cn", "class classdata", 0),
    "stdbuf": ("eio", "error input output", 0),
    "strace": ("abeEIoOpPsSuUX", "output", 0),
    "sshpass": ("dfpP", "", 0),
    "timeout": ("ks", "kill-after signal", 1),
    "chroot": ("", "groups userspec", 1),
    "flock": ("cEw", "command conflict-exit-code timeout", 1),
    "watch": ("nq", "interval", 0),
    "xargs": ("adEILnPs", "arg-file delimiter max-args max-chars max-procs", 0),
}


def read_command(text: str, collector: Collector) -> None:
    _ScriptReader(collector).script(unmarked(text))


def _hosts() -> ModuleType:
    """Most commands that name files name no host, and need not load it."""
    from recorderd_hook.touched import hosts

    return hosts


def _runs_a_program(editor: str, script: str) -> bool:
    if editor != "sed":
        return any(sign in script.replace(" ", "") for sign in _RUNS_A_PROGRAM.get(editor, ()))
    for command in script.replace("\n", ";").split(";"):
        command = command.lstrip("0123456789,$!{ ")
        command = command.split("/", 2)[-1].lstrip("!{ ") if command.startswith("/") else command
        flags = command.rpartition(command[1:2] or " ")[2].rstrip("} ")
        if command.startswith("e ") or (
            "e" in flags and not flags.strip("egpiImM0123456789")
        ):  # the command, or s's flag
            return True
    return False


class _ScriptReader:
    def __init__(self, collector: Collector) -> None:
        self.collector = collector
        self._variables = Variables()
        self._saved: dict[str, list[str]] = {}  # what was written to each file, by the last part of its name
        self._depth = 0
        self._shell_now = files.Shell(folder=collector.cwd)
        self._local = True  # and not on another host or in a container, whose paths are not this machine's

    def script(self, text: str, inputs: list[str] | None = None) -> list[str]:
        """Like `run`, returns the text that it may print."""
        commands: list[Command] = []
        outer = self._shell_now
        self._depth += 1
        try:
            Script(text, self.collector, self._variables, commands, self._depth - 1, outer).read()
        except OverBudget:  # what was read until then is still worth naming
            self.collector.complete = False
            self.collector.use_reserve()
        unread: dict[Command | None, list[str]] = {}
        for command in commands:
            self._shell_now = command.shell
            self._redirections(command)
            given = unread.pop(command.after_pipe, []) if command.after_pipe else inputs or []
            if command.words[:1] and command.words[0] in _GROUP_ENDS:
                self.texts(command.inputs + self._contents(command.files))
                printed = self._saving([text for texts in unread.values() for text in texts], command.files)
                unread.clear()
            else:
                printed = self._command(command, given)
            if command.captured:
                self.texts(printed, vague=False)
            if printed:
                unread[command] = printed
        self._depth -= 1
        self._shell_now = outer
        return [text for texts in unread.values() for text in texts]

    def texts(self, texts: list[str], *, vague: bool = True) -> None:
        for text in texts:
            if "://" in text:
                _hosts().read_text(text, self.collector, vague=vague)

    def _redirections(self, command: Command) -> None:
        if self._local and command.files and "[[" not in command.words and "]]" not in command.words:  # it compares
            for words in self._variables.expanded(command.files, self.collector):
                for word in words:
                    if not word.rstrip("-").isdigit():
                        files.add(word, command.shell.folder, self.collector, surely=True)

    def _command(self, command: Command, given: list[str]) -> list[str]:
        inputs = command.inputs + given + self._contents(command.files)
        printed = []
        settings = [assignment(word) for word in command.words[command.words[:1] == ["local"] :]]
        if settings and all(
            s and s[0].upper() not in _PROXIES + _REMOTE_SHELLS and self._variables.is_followed(s[0]) for s in settings
        ):
            return []
        spellings = self._variables.expanded(command.words, self.collector)
        for words in [["cd", UNKNOWN]] if spellings[1:] and "cd" in command.words[:2] else spellings:
            self.collector.spend_on(sum([16 + len(text) // 8 for text in inputs]))
            printed += self.run(words, inputs)
        return self._saving(printed, command.files)

    def _saving(self, printed: list[str], targets: list[str]) -> list[str]:
        self.collector.spend(len(printed) * (1 + len(targets)) // 16)
        for file in targets:
            if file.startswith(("/dev/tcp/", "/dev/udp/")):
                _hosts().add(file.split("/", 4)[3], self.collector)
            elif printed and not file.startswith("/dev/") and not file.isdigit():
                name = file.rpartition("/")[2]
                self._saved[name] = list(dict.fromkeys(self._saved.get(name, []) + printed))
        return printed

    def _contents(self, words: list[str]) -> list[str]:
        """What this command has written to the files among `words`."""
        named = {word.rpartition("/")[2] for word in words} if self._saved else ()
        texts = [text for file in named for text in self._saved.get(file, ())]
        self.collector.spend_on(sum([16 + len(text) // 8 for text in texts]))
        return texts

    def run(self, words: list[str], inputs: list[str]) -> list[str]:
        """One program. Returns the text, of its words and inputs, that it may print without having used it."""
        for _ in range(limits.COMMAND_NESTING):
            words = self._past_settings(words)
            if not words:
                return []
            program, arguments = words[0].rpartition("/")[2], words[1:]
            if program not in _WRAPPERS or (program in _RUNNERS and {"run", "exec"}.isdisjoint(arguments)):
                return self._program(program, arguments, inputs, words[0])
            self.collector.spend(len(words) // 64)
            if program == "xargs":
                self.texts(inputs)
            words = self._unwrapped(program, arguments)
        raise OverBudget

    def _past_settings(self, words: list[str]) -> list[str]:
        if words[:1] == ["function"]:
            words = words[2:]
        for at, word in enumerate(words):
            if setting := assignment(word):
                name, value = setting
                if name.upper() in _PROXIES:
                    _hosts().read_host_list(value, self.collector)
                elif name in _REMOTE_SHELLS:
                    self.script(value)
                else:
                    self.texts([value])
            elif word not in _KEYWORDS:
                return words[at:]
        return []

    def _unwrapped(self, program: str, words: list[str]) -> list[str]:
        short, long, before = _WRAPPERS[program]
        given = Arguments(words, short, long, stop=None if program in ("su", "runuser") else before + 1)
        self.texts(given.operands + [value for _, value in given.options])
        if program in ("su", "runuser", "flock") and (scripts := given.values("c", "command")):
            return ["eval", *scripts]
        if program == "runuser":
            return given.operands
        if program == "command" and given.has("vV"):
            return []
        if program == "watch":
            return ["eval", *given.rest]
        if program == "env":
            return [*" ".join(given.values("S", "split-string")).split(), *given.rest[given.rest[:1] == ["-"] :]]
        if program == "xargs" and given.rest:
            mark = "{}" if given.has(["i", "replace"]) else "".join(given.values("I")[-1:])
            return [word.replace(mark, UNKNOWN) for word in given.rest] if mark else [*given.rest, UNKNOWN]
        return given.rest

    def _program(self, program: str, words: list[str], inputs: list[str], written: str) -> list[str]:
        if "://" in written or (program in _COMMON_WORDS and "/" in written and not written.startswith("/")):
            program = ""
        if program in ("cd", "pushd", "popd") and self._local:
            self._shell_now.change(program, words)
            self.collector.spend_on(4 * len(self._shell_now.folder))  # each `cd` can make it longer
        elif self._local and program not in (*_SHELLS, "eval"):
            own = "/" in written and not written.startswith("/")
            files.read("" if own else program, words, inputs, self._shell_now.folder, self.collector)
        if program in _FILTERS:
            return self._saving(inputs + self._contents(words), words if program == "tee" else [])
        if program == "echo" or (program == "printf" and words[:1] != ["-v"]):
            return [" ".join([word for word in words if word not in ("-n", "-e")]).replace("\\n", "\n")]
        if program in _EDITORS and not any(_runs_a_program(program, word) for word in words):
            return inputs + self._contents(words) + words
        if program in _SHELLS or program in ("source", "."):
            self._shell_now = files.Shell(self._shell_now)
            return self._shell(words, inputs)
        if program == "eval":
            return self.script(" ".join(words), inputs)
        if program == "find":
            self._find(words)
        elif program == "git" and "clone" not in words and not any(":" in word for word in words):
            pass  # it names no host, and is too common to load their readers for
        elif program in programs.NETWORK_PROGRAMS:
            module = __import__(f"{programs.__name__}.{programs.NETWORK_PROGRAMS[program]}", fromlist=["read"])
            local, self._local = self._local, False
            module.read(program, words, inputs, self)
            self._local = local
        elif program.endswith(".sh") and program in self._saved:
            self._shell_now = files.Shell(self._shell_now)
            return self._shell([written, *words], inputs)
        else:
            self.texts([written, *words, *inputs, *self._contents([written, *words])])
            for word in words:
                if word.startswith(("git@", "git+git@")) and ":" in word and " " not in word:
                    _hosts().add(word.partition(":")[0].rpartition("@")[2], self.collector)
        return []

    def _shell(self, words: list[str], inputs: list[str]) -> list[str]:
        given = Arguments([word for word in words if not word.startswith("+")], "oO", "rcfile init-file", stop=1)
        if given.has("c"):
            self.texts(given.rest[1:])
            return self.script("".join(given.rest[:1]), inputs)
        self.texts(given.rest)
        if self._local and given.rest:
            files.read("", [], [], self._shell_now.folder, self.collector)
        if given.rest[:1] in ([], ["-"]) or given.has("s"):
            return self.script("\n".join(inputs))
        self.texts(inputs)
        return self.script("\n".join(self._saved.pop(given.rest[0].rpartition("/")[2], [])))

    def _find(self, words: list[str]) -> None:
        self.collector.spend(len(words))
        inner: list[str] | None = None
        for word in [*words, ";"]:
            if inner is None:
                inner = [] if word in ("-exec", "-execdir", "-ok", "-okdir") else None
            elif word in (";", "+"):
                self.run(inner, [])
                inner = None
            else:
                inner.append(word)
