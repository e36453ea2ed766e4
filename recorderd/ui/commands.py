"""The commands that a page offers to copy. They work from any folder, and every word is quoted for a shell."""

import shlex
from collections.abc import Iterator

from recorderd.audit.verify.timeline import Step
from recorderd.datadir.layout import DataFolder
from recorderd.ui.session import ShownSession
from recorderd_format.text import printable


class SessionCommands:
    def __init__(self, session: ShownSession) -> None:
        settings = session.settings
        self._record, self._demands, self._journal = session.file, settings.demand_flags, session.journal
        self._keys = ["--fingerprint-key", str(settings.fingerprint_key)] if settings.fingerprint_key else []
        if settings.data_dir != DataFolder().root:
            self._keys += ["--dir", str(settings.data_dir)]

    def offered(self) -> Iterator[tuple[str, str]]:
        """Each with what it is for."""
        yield "Check it again, with no index", _line("verify", self._record, *self._demands)
        yield (
            "Hand it to an auditor, without content",
            _line("export", self._record, *self._demands, "-o", "export.zip"),
        )
        yield "Write a page to send", _line("report", self._record, *self._demands, "-o", "report.html")
        if journal := self._journal:
            yield "List the points to fork it at", self.fork_points()
            yield "Fork it at its last model call", _line("journal", "fork", str(journal.path))

    def diff(self) -> str:
        return _line("diff", self._record, *self._content())

    def disclose(self, line: Step, field: str) -> str:
        where = "--seq", str(line.seq), "--field", field
        return _line("reveal", self._record, *self._content(), *where, "-o", f"disclosure-{line.seq}.json")

    def fork(self, journal_seq: int) -> str:
        return _line("journal", "fork", str(self._journal and self._journal.path), "--at", str(journal_seq))

    def fork_points(self) -> str:
        return _line("journal", "fork", str(self._journal and self._journal.path), "--list")

    def resume(self, fork: str) -> str:
        return _line("journal", "resume", fork)

    def _content(self) -> list[str]:
        return ["--journal", str(self._journal and self._journal.path), *self._keys]


def _line(*words: str) -> str:
    return " ".join(["recorderd", *map(_quoted, words)])


def _quoted(word: str) -> str:
    """A control character is spelt out, since a terminal would act on it as it is pasted."""
    if printable(word) == word:
        return shlex.quote(word)
    data = word.encode(errors="surrogateescape")
    return "$'" + "".join(chr(byte) if chr(byte).isalnum() and byte < 128 else f"\\x{byte:02x}" for byte in data) + "'"
