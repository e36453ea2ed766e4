"""What the shell offers for a flag's value or an argument. It reads names alone, so that it is quick."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

import click
from click.shell_completion import CompletionItem

from recorderd.datadir.layout import DataFolder, is_record
from recorderd.datadir.projects import LAST, notes_in
from recorderd_durable.linefile import LineReader
from recorderd_format.errors import BadData
from recorderd_format.names import BOUNDARY_PREFIX, RECORD_SUFFIX


def add_completions(command: click.Command) -> None:
    """By the metavar. click's script turns the shell's own completion off, so all else is offered as a path."""
    for param in command.params:
        if not (isinstance(param.type, click.Choice) or getattr(param, "is_flag", False)):
            param.shell_complete = partial(_complete, param)  # type: ignore[method-assign]
    for inner in getattr(command, "commands", {}).values():
        add_completions(inner)


def _complete(param: click.Parameter, context: click.Context, typed: str) -> list[CompletionItem]:
    kind, words = (param.metavar or param.name or "").strip("[].").upper(), list[str]()
    with suppress(OSError, BadData):
        # An agent chooses these names, and the shell would put them into the command as they are.
        words = [word for word in dict.fromkeys(_words(kind, context)) if word.startswith(typed) and _is_plain(word)]
    return [*map(CompletionItem, words)] or [CompletionItem(typed, "dir" if kind == "DIR" else "file")]


def _words(kind: str, context: click.Context) -> Iterable[str]:
    if kind == "TIME":
        return "today", "yesterday", "1h", "3h", "7d"
    if kind.startswith("RUN"):
        from recorderd.api.journal_lookup import trace_dirs

        given = context.params.get("trace_dir")
        return [LAST, *(name for folder in ([given] if given else trace_dirs()) for name in _ids_in(folder))]
    folder = DataFolder(context.params.get("data_dir"))
    if kind.startswith(("RECORD", "SESSION")):
        return [LAST, *_ids_in(folder.records if folder.records.is_dir() else folder.root)]
    return _projects(folder) if kind == "PROJECT" else ()


def _ids_in(folder: os.PathLike[str]) -> Iterator[str]:
    with suppress(OSError):
        ids = (name.removesuffix(RECORD_SUFFIX) for name in sorted(os.listdir(folder)) if is_record(name))
        yield from (name for name in ids if not name.startswith(BOUNDARY_PREFIX))


def _projects(folder: DataFolder) -> list[str]:
    with LineReader(folder.projects) as file:
        return sorted({os.path.basename(note.project) for note in notes_in(file, 0)})


def _is_plain(word: str) -> bool:
    return word[:1].isalnum() and all(char.isalnum() or char in "-_.~" for char in word)
