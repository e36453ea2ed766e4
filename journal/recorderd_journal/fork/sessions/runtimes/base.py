"""A runtime's transcript is a file of JSON rows. Cut before an answer, it is the conversation of that model call."""

import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from recorderd_durable.paths import home
from recorderd_format.errors import BadData
from recorderd_journal.reader import loads

Row = dict[str, Any]

GO_ON = "Continue."  # for a runtime that will not call the model without a prompt


class Said(NamedTuple):
    """What a row adds to the main conversation. A `note` is the runtime's own word, such as a hook's feedback."""

    kind: Literal["prompt", "results", "note", "summary", "answer"]
    text: str = ""  # of a prompt
    ids: Sequence[str] = ()  # of the calls that have their results; or of the answer, if it takes several rows


@dataclass
class Cut:
    """A place where the model was about to be called. A prompt is not among the `kept` rows, and is sent again."""

    kept: int
    time: float
    prompt: str | None = None
    results: list[str] = field(default_factory=list)
    answered: float = math.inf
    is_summarized: bool = False  # after its prompt, which the summary then stands for


class Start(NamedTuple):
    """How a session is to be started. With no `rows` it is a new one."""

    session_id: str
    transcript: Path
    rows: Sequence[Row]
    prompt: str | None  # unless the user gives one
    is_mid_turn: bool
    model: str


class Transcripts(ABC):
    program: ClassVar[str]
    title: ClassVar[str]
    home_variable: ClassVar[str]
    switches: ClassVar[frozenset[str]]  # options that take no value
    session_options: ClassVar[frozenset[str]]  # those that choose a session or a folder
    model_options: ClassVar[tuple[str, ...]] = ("--model", "-m")

    def folder(self) -> Path:
        return Path(os.environ.get(self.home_variable) or Path(home(os.environ), f".{self.program}")).absolute()

    @abstractmethod
    def files_of(self, session_id: str) -> list[Path]:
        """In the runtime's own folder."""

    @abstractmethod
    def said(self, row: Row) -> Said | None: ...

    @abstractmethod
    def renamed(self, rows: Sequence[Row], old: str, new: str) -> list[Row]:
        """The rows of the session `old` that the session `new` starts with."""

    @abstractmethod
    def place_for(self, session_id: str, cwd: Path) -> Path:
        """Where the runtime must find a transcript, to resume it in `cwd`."""

    @abstractmethod
    def command(self, words: list[str], start: Start) -> list[str]:
        """The user's command, made to go on from `start`."""

    def cuts(self, rows: Sequence[Row]) -> list[Cut]:
        found: list[Cut] = []
        answers: set[str] = set()
        waiting: Cut | None = None
        for place, row in enumerate(rows):
            said, time = self.said(row), seconds(row.get("timestamp"))
            if said and said.kind == "answer":
                if waiting and answers.isdisjoint(said.ids):
                    waiting.answered, waiting = time, None
                answers.update(said.ids)
            elif said:
                if not waiting or said.kind == "prompt":
                    found.append(waiting := Cut(place, time, said.text if said.kind == "prompt" else None))
                waiting.results += said.ids
                waiting.is_summarized |= said.kind == "summary"
            if waiting and (waiting.prompt is None or waiting.is_summarized):
                waiting.kept = place + 1
        return found

    def take_prompt(self, words: list[str], model: str) -> tuple[list[str], str | None]:
        """The options among the user's words, with `model` unless they name one; and their prompt."""
        options, prompts, takes_value = list[str](), list[str](), False
        for place, word in enumerate(words):
            if word == "--":
                prompts += words[place + 1 :]
                break
            is_option = word.startswith("-") and " " not in word.partition("=")[0]
            if is_option and word.partition("=")[0] in self.session_options:
                raise BadData(f"leave out {word}: the fork decides which session goes on, and where")
            (options if is_option or takes_value else prompts).append(word)
            takes_value = self.takes_value(word) if is_option else takes_value and self.takes_many(options)
        if model and not any(word.partition("=")[0] in self.model_options for word in options):
            options.append(f"--model={model}")
        return options, " ".join(prompts) or None

    def takes_value(self, option: str) -> bool:
        return option not in self.switches and "=" not in option

    def takes_many(self, options: list[str]) -> bool:
        """Whether the last option goes on taking words."""
        return False


def read_rows(path: Path) -> list[Row]:
    """Like the runtimes, it skips a line that a crash has torn."""
    rows = []
    with path.open("rb") as file:
        for line in file:
            with suppress(ValueError):
                rows.append(loads(line))
    return [row for row in rows if isinstance(row, dict)]


def as_lines(rows: Iterable[Row]) -> Iterator[bytes]:
    # Half a surrogate pair becomes the escape that it was read from.
    texts = (json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows)
    return (text.encode(errors="backslashreplace") for text in texts)


def seconds(timestamp: object) -> float:
    try:
        return datetime.fromisoformat(str(timestamp)).timestamp()
    except ValueError:
        return math.inf


def blocks(content: object) -> list[Row]:
    if isinstance(content, list):
        return [block for block in content if isinstance(block, dict)]
    return [{"text": content}] if isinstance(content, str) else []


def text_of(content: object) -> str:
    return "\n".join(str(block["text"]) for block in blocks(content) if "text" in block)
