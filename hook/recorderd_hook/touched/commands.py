"""The hosts that a shell command names: follow it through wrappers and inner shells to the programs that it runs."""

from __future__ import annotations

from recorderd_format import limits_runtimes as limits
from recorderd_hook.touched import NETWORK_PROGRAMS, hosts
from recorderd_hook.touched.found import UNKNOWN, TooMuch
from recorderd_hook.touched.options import Arguments
from recorderd_hook.touched.shell import Command, Script, assignment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from recorderd_hook.touched.found import Found

_KEYWORDS = ("if", "then", "elif", "else", "do", "while", "until", "!", "{", "coproc", "export")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash", "fish")
_SEARCHES = ("grep", "egrep", "rg", "sed", "awk")  # a URL in their words is likely a pattern

# Programs that run the command in their arguments: their short and long options that take a value, and how many
# operands come before the command.
_WRAPPERS = {
    **dict.fromkeys(("nohup", "setsid", "builtin", "busybox", "unbuffer", "torsocks", "command"), ("", "", 0)),
    **dict.fromkeys(("proxychains", "proxychains4"), ("f", "", 0)),
    **dict.fromkeys(("taskset", "chrt"), ("", "", 1)),
    **dict.fromkeys(("uv", "poetry", "pipenv", "bundle"), ("p", "with python project directory extra group", 1)),
    **dict.fromkeys(("docker", "podman"), ("eupvwHmhl", "env env-file user workdir volume name network publish", 2)),
    **dict.fromkeys(("kubectl", "oc"), ("nc", "namespace container context kubeconfig", 2)),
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


def read_command(text: str, found: Found) -> None:
    Reader(found).script(text)


class Reader:
    def __init__(self, found: Found) -> None:
        self.found = found
        self._variables: dict[str, str] = {}
        self._depth = 0

    def script(self, text: str) -> None:
        commands: list[Command] = []
        self._depth += 1
        try:
            Script(text, self.found, self._variables, commands, self._depth - 1).read()
        except TooMuch:  # what was read until then is still worth naming
            self.found.whole = False
            self.found.last_steps()
        for command in commands:
            self._command(command)
        self._depth -= 1

    def texts(self, texts: list[str], *, vague: bool = True) -> None:
        for text in texts:
            hosts.read_text(text, self.found, vague=vague)

    def _command(self, command: Command) -> None:
        for file in command.files:
            if file.startswith(("/dev/tcp/", "/dev/udp/")):
                hosts.add(file.split("/", 4)[3], self.found)
        printed = command.after_pipe.output() if command.after_pipe else None
        if not self._run(command.words, command.inputs + ([printed] if printed else [])):
            self.texts(command.inputs)

    def _run(self, words: list[str], inputs: list[str]) -> bool:
        """Returns whether the inputs were read as a script."""
        for _ in range(limits.COMMAND_NESTING):
            words = self._past_settings(words)
            if not words:
                return False
            program, arguments = words[0].rpartition("/")[2], words[1:]
            if program not in _WRAPPERS:
                return self._program(program, arguments, inputs, words[0])
            self.found.spend(len(words) // 64)
            words = self._unwrapped(program, arguments)
        raise TooMuch

    def _past_settings(self, words: list[str]) -> list[str]:
        if words[:1] == ["function"]:
            words = words[2:]
        for at, word in enumerate(words):
            if setting := assignment(word):
                name, value = setting
                if name.lower() in ("http_proxy", "https_proxy", "all_proxy", "pghost"):
                    hosts.read_host_list(value, self.found)
                elif name in ("GIT_SSH_COMMAND", "RSYNC_RSH"):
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

    def _program(self, program: str, words: list[str], inputs: list[str], written: str) -> bool:
        if program in _SHELLS:
            given = Arguments([w for w in words if not w.startswith("+")], "oO", "rcfile init-file", stop=1)
            if given.has("c"):
                self.script("".join(given.rest[:1]))
                self.texts(given.rest[1:])
                return False
            self.texts(given.rest)
            if given.rest[:1] in ([], ["-"]) or given.has("s"):
                self.script("\n".join(inputs))
                return True
        elif program == "eval":
            self.script(" ".join(words))
        elif program == "find":
            self._find(words)
        elif program in NETWORK_PROGRAMS:
            module = __import__(f"{__package__}.{NETWORK_PROGRAMS[program]}", fromlist=["read"])
            module.read(program, words, self)
        else:
            self.texts([written, *words], vague=program not in _SEARCHES)
            for word in words:
                if word.startswith(("git@", "git+git@")) and ":" in word and " " not in word:
                    hosts.add(word.partition(":")[0].rpartition("@")[2], self.found)
        return False

    def _find(self, words: list[str]) -> None:
        self.found.spend(len(words))
        inner: list[str] | None = None
        for word in [*words, ";"]:
            if inner is None:
                inner = [] if word in ("-exec", "-execdir", "-ok", "-okdir") else None
            elif word in (";", "+"):
                self._run(inner, [])
                inner = None
            else:
                inner.append(word)
