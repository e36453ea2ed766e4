"""How a program tells the gateway of its `recorderd run` which answers its own journal prices already.

An adapter or `model_response` cannot mark a request, as a wrapped client does. So the gateway keeps such a call too, as
it was sent, and the program names each answer by its counts in a file that the two share.
"""

import os
from collections import Counter
from contextlib import suppress
from hashlib import sha256

from recorderd_durable.linefile import LineReader
from recorderd_format import limits
from recorderd_journal.folder import StrPath
from recorderd_journal.providers.kept import enclosing_token, folder_id
from recorderd_journal.providers.usage import token_counts


def note_priced(trace_dir: StrPath, usage: object, text: str) -> None:
    """Does nothing unless the gateway journals in the same folder."""
    if (token := enclosing_token()) and folder_id(trace_dir) == folder_id(os.environ.get("HIVE_JOURNAL", "")):
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
        with open(os.open(_path(trace_dir, token), flags, 0o600), "w") as notes:
            notes.write(f"{_names(usage, text)[0]}\n")


class PricedAnswers:
    """The gateway's side. An answer and the program's note of it may come in either order."""

    def __init__(self, trace_dir: StrPath, token: str) -> None:
        self._path, self._read_to = _path(trace_dir, token), 0
        self._answers: dict[int, list[str]] = {}  # by turn, until a note names them
        self._notes: Counter[str] = Counter()  # that name no answer yet
        self._found: list[int] = []

    def add(self, turn: int, usage: object, text: str) -> None:
        names = _names(usage, text)
        if noted := next((name for name in names if self._notes[name]), None):
            self._notes -= Counter([noted])
            self._found.append(turn)
        else:
            self._answers[turn] = names
            if len(self._answers) > limits.GATEWAY_AWAITED_CALLS:
                del self._answers[next(iter(self._answers))]

    def take(self) -> list[int]:
        """The turns of the answers that have been named since the last time."""
        for name in self._new_notes():
            if turn := next((turn for turn, names in reversed(self._answers.items()) if name in names), None):
                del self._answers[turn]
                self._found.append(turn)
            else:
                self._notes[name] += 1
                if len(self._notes) > limits.GATEWAY_AWAITED_CALLS:
                    del self._notes[next(iter(self._notes))]
        found, self._found = self._found, []
        return found

    def close(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path)

    def _new_notes(self) -> list[str]:
        with suppress(FileNotFoundError), LineReader(self._path) as notes:
            lines = list(notes.forwards(self._read_to))
            self._read_to += sum(len(line) + 1 for line in lines)
            return [line.decode(errors="replace") for line in lines]
        return []


def _path(trace_dir: StrPath, token: str) -> str:
    return os.path.join(trace_dir, f".priced-{sha256(token.encode()).hexdigest()[:16]}")


def _names(usage: object, text: str) -> list[str]:
    """The first is the best. A program may leave the cached tokens out, or give a cost and no counts."""
    counts, by_text = token_counts(usage), f"{len(text)} characters"
    prompts = sum(counts.values()) - (output := counts["output_tokens"]), counts["input_tokens"]
    return [*(f"{prompt} {output}" for prompt in prompts if prompt or output), by_text]
