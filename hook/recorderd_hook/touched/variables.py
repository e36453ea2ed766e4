"""What a script's variables may hold, as far as its text tells."""

import os

from recorderd_format import limits
from recorderd_hook.touched.collector import UNKNOWN, Collector

NAME = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
_MARK = "\1"
_CHOICE = UNKNOWN + _MARK  # then a number and `_MARK`: one of several values, and unknown until it is spelt out


def unmarked(text: str) -> str:
    """So that a script cannot write a choice of its own."""
    return text.replace(_MARK, UNKNOWN)


class Variables:
    def __init__(self) -> None:
        self.values = {name: unmarked(os.environ[name]) for name in ("HOME", "USER") if name in os.environ}
        self._spelt_out: dict[str, bool] = {}  # of each that was read: whether its value was told every time
        self._choices: dict[str, list[str]] = {}

    def read(self, name: str) -> str:
        """`name` is all that stood in the braces, such as `URL%/`."""
        value = self.values.get(name, UNKNOWN)
        plain = name[: len(name) - len(name.lstrip(NAME))]
        self._spelt_out[plain] = self._spelt_out.get(plain, True) and value != UNKNOWN
        return value

    def is_followed(self, name: str) -> bool:
        """Whether its value stands in the words of the commands that use it, and so is judged there."""
        return self._spelt_out.get(name, False)

    def export(self, name: str) -> None:
        self._spelt_out[name] = False

    def set(self, name: str, values: list[str]) -> None:
        """An earlier value may still hold, since this may be a branch that is not taken."""
        if name in self.values:
            values = [*self._choices.get(self.values[name], [self.values[name]]), *values]
        values = list(dict.fromkeys(values))
        if len(values) == 1:
            self.values[name] = values[0]
        elif len(values) > limits.COMMAND_SPELLINGS or any(len(value.split(None, 1)) > 1 for value in values):
            self.values[name] = UNKNOWN
        else:
            self.values[name] = choice = f"{_CHOICE}{len(self._choices)}{_MARK}"
            self._choices[choice] = values

    def expanded(self, words: list[str], collector: Collector) -> list[list[str]]:
        """A command, once for each value of the variables in it."""
        done, waiting = [], [words]
        while waiting:
            current = waiting.pop()
            word = next((word for word in current if _CHOICE in word), "") if self._choices else ""
            choice = _CHOICE + word.partition(_CHOICE)[2].partition(_MARK)[0] + _MARK
            values = self._choices.get(choice)
            if not values or choice not in word:
                done.append(current)
            elif len(done) + len(waiting) + len(values) > limits.COMMAND_SPELLINGS:
                return [words]
            else:
                for value in values:
                    collector.spend_on(sum([len(word) + 32 + word.count(choice) * len(value) for word in current]))
                    waiting.append([word.replace(choice, value) for word in current])
        return done
