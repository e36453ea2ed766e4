"""Tell a program's options and their values from its operands, as `getopt_long` does."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


class Arguments:
    """`short` and `long` list the options that take a value. A long one may be cut short, unless it then is in `flags`.

    Once there are `stop` operands, the words that are left are `rest`, starting with the last of those.
    """

    def __init__(
        self,
        words: list[str],
        short: str,
        long: str = "",
        flags: str = "",
        stop: int | None = None,
        *,
        abbreviated: bool = True,
    ) -> None:
        self.options: list[tuple[str, str]] = []
        self.operands: list[str] = []
        self.rest: list[str] = []
        remaining, ended = iter(words), False
        for word in remaining:
            if ended or not word.startswith("-") or word == "-":
                if len(self.operands) + 1 == stop:
                    self.rest = [word, *remaining]
                else:
                    self.operands.append(word)
            elif word == "--":
                ended = True
            elif word.startswith("--"):
                name, equals, value = word[2:].partition("=")
                if (full := _completed(name, long, flags)) and (abbreviated or full == name):
                    name, value = full, value if equals else next(remaining, "")
                self.options.append((name, value))
            else:
                cut = min([at for letter in short if (at := word.find(letter, 1)) > 0], default=len(word))
                self.options += [(letter, "") for letter in set(word[1:cut])]
                if cut < len(word):
                    self.options.append((word[cut], word[cut + 1 :] or next(remaining, "")))

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]

    def has(self, names: Iterable[str]) -> bool:
        return bool(self.values(*names))


def _completed(name: str, long: str, flags: str) -> str:
    if not name or " " in name or f" {name} " in f" {flags} ":
        return ""
    listed = f" {long} "
    if f" {name} " in listed:
        return name
    start = listed.find(f" {name}") + 1
    return listed[start : listed.find(" ", start)] if start else ""
