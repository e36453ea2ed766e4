"""Split a shell script into its simple commands, with each word as the program would get it.

Nothing is run. A variable that the script sets has its values, and `$(echo …)` and `$(cat <<…)` have theirs; any
other expansion is `UNKNOWN`. Syntax errors are read past, since the shell runs what comes before them.
"""

from __future__ import annotations

from recorderd_format import limits
from recorderd_hook.touched.collector import UNKNOWN, Collector, OverBudget
from recorderd_hook.touched.files import Shell
from recorderd_hook.touched.variables import NAME, Variables, unmarked

_NAME_CHARS = 64
_UNQUOTED = bytes.maketrans(b"\t\n;&|()<>'\"\\$`", b" " * 14)
_QUOTED = bytes.maketrans(b' "\\$`', b"_    ")
_DECLARATIONS = ("export", "local", "declare", "readonly", "typeset")


class Command:
    def __init__(self, shell: Shell, after_pipe: Command | None = None) -> None:
        self.shell = shell
        self.words: list[str] = []
        self.files: list[str] = []  # of its redirections
        self.inputs: list[str] = []  # its here-documents
        self.after_pipe = after_pipe  # the command whose output it reads
        self.captured = False  # whether its output becomes part of a word

    def output(self) -> str | None:
        """What it prints, where that is plain to see."""
        if self.words == ["cat"] and self.inputs:
            return self.inputs[-1]
        if self.words[:1] == ["echo"]:
            return " ".join([word for word in self.words[1:] if word not in ("-n", "-e")])
        if self.words[:1] == ["printf"] and len(self.words) == 2:
            return self.words[1].replace("\\n", "\n")
        return None


def assignment(word: str) -> tuple[str, str] | None:
    name, equals, _ = word[:_NAME_CHARS].partition("=")
    return (name, word[len(name) + 1 :]) if equals and name and not name.removesuffix("+").strip(NAME) else None


def _is_pattern(word: str) -> bool:
    """Whether the shell may put other words in its place."""
    return "{" in word or ("://" not in word and not word.startswith("/") and any(sign in word for sign in "*?["))


class Script:
    """Appends to `commands` as it reads, so that they are there even if it stops with `OverBudget`."""

    def __init__(
        self, text: str, collector: Collector, variables: Variables, commands: list[Command], depth: int, shell: Shell
    ) -> None:
        collector.spend_on(256 + len(text) // 8)
        self._text = text
        self._collector = collector
        self._variables = variables
        self._commands = commands
        self._depth = depth
        self._shells = [shell]  # and the subshells that are open
        self._at = 0
        self._documents: list[tuple[Command, str, str, bool]] = []  # here-documents that start on the next line
        # A space wherever the text has a character with a meaning, so that one search finds the next.
        self._plain = text.encode("ascii", "replace") + b'"'
        self._unquoted, self._quoted = self._plain.translate(_UNQUOTED), b""  # the second is made when it is needed

    def read(self, *, to_bracket: bool = False) -> None:
        self._depth += 1
        if self._depth > limits.COMMAND_NESTING:
            raise OverBudget
        shells = len(self._shells)
        if to_bracket:
            self._shells.append(Shell(self._shells[-1]))
        text, command, brackets = self._text, self._start(), 0
        arithmetic = 1 if to_bracket and text.startswith("(", self._at) else 0  # the bracket at which it ends
        while self._at < len(text):
            self._collector.spend()
            sign, pair = text[self._at], text[self._at : self._at + 2]
            if sign in " \t" or pair == "\\\n" or (arithmetic and sign in "<>#"):
                self._at += 2 if sign == "\\" else 1
            elif sign == "#":
                self._at = self._find("\n")
            elif (sign in "<>" and pair[1:] != "(") or pair == "&>":
                self._redirect(command)
            elif sign not in "\n;&|()":
                self._add_word(command)
            else:
                is_array = sign == "(" and text[self._at - 1] == "=" and bool(command.words)
                if is_array:
                    command.words[-1] += UNKNOWN
                self._at += 2 if pair in ("||", "|&") else 1
                self._remember(command)
                if sign == "\n":
                    self._read_documents()
                elif sign == "(":
                    brackets += 1
                    self._shells.append(Shell(self._shells[-1]) if brackets < limits.COMMAND_NESTING else command.shell)
                    arithmetic = arithmetic or (brackets if pair == "((" else 0)
                elif sign == ")":
                    if to_bracket and not brackets:
                        break
                    arithmetic = 0 if brackets == arithmetic else arithmetic
                    if brackets:
                        brackets -= 1
                        self._shells.pop()
                piped = sign == "|" and pair != "||"
                if piped and not command.words:  # the output of a subshell
                    command.words.append("}")
                if command.words or command.files or command.inputs:
                    command = self._start(command if piped else None)
                command.shell = self._shells[-1]
                if is_array:
                    command.words.append(":")
        del self._shells[shells:]
        self._depth -= 1

    def _start(self, after_pipe: Command | None = None) -> Command:
        self._commands.append(command := Command(self._shells[-1], after_pipe))
        return command

    def _find(self, sign: str) -> int:
        """Where `sign` is next, or else the end."""
        return self._text.find(sign, self._at) % (len(self._text) + 1)

    def _remember(self, command: Command) -> None:
        words = command.words
        if "for" in words[:2]:
            loop = words[words.index("for") + 1 :]
            values = [UNKNOWN if _is_pattern(value) else value for value in loop[2:]]
            self._variables.set("".join(loop[:1]), values or [UNKNOWN])
        elif "read" in words[:3]:
            self._variables.values.update(dict.fromkeys(words, UNKNOWN))
        if words[:1] in (["export"], ["declare"]):
            for word in words[1:]:
                self._variables.export(word)
        settings = [assignment(word) for word in words[bool(words) and words[0] in _DECLARATIONS :]]
        for_good = all(settings)  # and not for one command only
        for name, value in filter(None, settings):
            self._variables.set(name.removesuffix("+"), [value if for_good and not name.endswith("+") else UNKNOWN])

    def _add_word(self, command: Command) -> None:
        start = self._at
        whole = assignment(self._text[start : start + _NAME_CHARS]) is not None
        words = self._words(split=not whole)
        if not (self._text.startswith(("<", ">"), self._at) and self._text[start : self._at].isdigit()):
            command.words += words

    def _redirect(self, command: Command) -> None:
        ahead = self._text[self._at : self._at + 3]
        operator = next(
            (o for o in ("<<<", "<<-", "<<", "&>>", ">>", ">&", "<&", "&>", ">|", "<>") if ahead.startswith(o)), "<"
        )
        self._at += len(operator)
        while self._text.startswith((" ", "\t"), self._at):
            self._collector.spend()
            self._at += 1
        start = self._at
        word = "".join(self._words(split=False))
        if operator in ("<<", "<<-"):
            written = self._text[start : self._at]
            word = written.replace("'", "").replace('"', "").replace("\\", "")
            self._documents.append((command, word, "\t" if operator == "<<-" else "", word == written))
        else:
            (command.inputs if operator == "<<<" else command.files).append(word)

    def _read_documents(self) -> None:
        documents, self._documents = self._documents, []
        for command, last_line, indent, expands in documents:
            body = self._document(last_line, indent)
            command.inputs.append(self._inner(body)._in_quotes("") if expands else body)

    def _document(self, last_line: str, indent: str) -> str:
        text, start = self._text, self._at
        while (at := self._find(last_line)) < len(text):
            self._collector.spend()
            line = max(text.rfind("\n", self._at, at) + 1, self._at)
            self._at = at + len(last_line)
            # bash also lets the bracket of a substitution follow.
            if not text[line:at].strip(indent) and text[self._at : self._at + 1] in ("", "\n", ")"):
                self._at += text.startswith("\n", self._at)
                return text[start:line]
            self._at = min(self._find("\n") + 1, len(text))
        self._at = len(text)
        return text[start:]

    def _inner(self, text: str) -> Script:
        return Script(text, self._collector, self._variables, self._commands, self._depth + 1, Shell(self._shells[-1]))

    def _words(self, *, split: bool) -> list[str]:
        """One word as written: several, or none, once its unquoted expansions are split at spaces."""
        text, words, parts = self._text, [], []
        while True:
            self._collector.spend()
            end = self._unquoted.find(b" ", self._at)
            if end > self._at:
                parts.append(text[self._at : end])
            sign, pair, self._at = text[end : end + 1], text[end : end + 2], end + 1
            if sign == "'":
                parts.append(self._up_to("'"))
            elif sign == '"' or pair == '$"':
                self._at += sign == "$"
                parts.append(self._in_quotes('"'))
            elif pair == "$'":
                parts.append(self._with_escapes())
            elif sign == "\\":
                parts += self._step_over().replace("\n", "")
            elif sign in ("$", "`") or pair in ("<(", ">("):
                value = self._expansion(sign)
                pieces = f"<{value}>".split() if split else [f"<{value}>"]  # the marks keep a space at either end
                pieces[0] = pieces[0][1:]
                pieces[-1] = pieces[-1][:-1]
                self._collector.spend(len(pieces))
                for number, piece in enumerate(pieces):
                    if number and parts:
                        words.append("".join(parts))
                        parts = []
                    parts += [piece] if piece else []
            else:
                self._at = end
                return [*words, "".join(parts)] if parts else words

    def _step_over(self) -> str:
        character = self._text[self._at : self._at + 1]
        self._at += len(character)
        return character

    def _up_to(self, sign: str, *, escapes: bool = False) -> str:
        start = self._at
        while True:
            self._collector.spend()
            end = self._find(sign)
            piece, self._at = self._text[self._at : end], min(end + 1, len(self._text))
            if not escapes or end == len(self._text) or (len(piece) - len(piece.rstrip("\\"))) % 2 == 0:
                return self._text[start:end]

    def _with_escapes(self) -> str:
        """`$'…'`, whose escapes are nearly Python's."""
        self._at += 1
        written = self._up_to("'", escapes=True)
        try:
            return unmarked(written.encode("ascii", "backslashreplace").decode("unicode_escape"))
        except (UnicodeError, DeprecationWarning):
            return UNKNOWN

    def _in_quotes(self, quote: str) -> str:
        parts = []
        self._quoted = self._quoted or self._plain.translate(_QUOTED)
        while True:
            self._collector.spend()
            end = self._quoted.find(b" ", self._at)
            parts.append(self._text[self._at : end])
            self._at = end
            sign = self._step_over()
            if sign in ("", quote):
                return "".join(parts)
            if sign == "\\":
                escaped = self._step_over()
                parts.append(escaped.replace("\n", "") if escaped in f"$`\\\n{quote}" else sign + escaped)
            else:
                parts.append(sign if sign == '"' else self._expansion(sign))

    def _expansion(self, sign: str) -> str:
        first = len(self._commands)
        if sign == "`":
            self._inner(self._up_to("`", escapes=True).replace("\\`", "`").replace("\\$", "$")).read()
        elif self._text.startswith("(", self._at):
            self._at += 1
            self.read(to_bracket=True)
        else:
            value = self._variable()
            self._collector.spend_on(len(value))
            return value
        inside = [command for command in self._commands[first : first + 3] if command.words]
        if sign in "$`" and len(self._commands) <= first + 2 and len(inside) == 1 and not inside[0].files:
            if (output := inside[0].output()) is not None:
                del self._commands[first:]  # what it prints is judged where it is used
                return output.rstrip("\n")
        for command in self._commands[first:]:
            command.captured = True
        return UNKNOWN

    def _variable(self) -> str:
        ahead = self._text[self._at : self._at + 4 * _NAME_CHARS]
        if ahead.startswith("{"):
            name, brace, _ = ahead[1:].partition("}")
            # One that holds quotes, commands or a URL is read on as part of the word.
            self._at += len(name) + 2 if brace and not any(s in name for s in ("$", "`", "'", '"', "://")) else 1
        else:
            name = ahead[: len(ahead) - len(ahead.lstrip(NAME))] or ahead[:1]
            if not name.strip("@*#?$!-") or name[0] in NAME:
                self._at += len(name)
            else:
                return "$"
        return self._variables.read(name)
