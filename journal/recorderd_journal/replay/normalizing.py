"""Sets aside what differs between any two runs of one command. docs/researcher/replay.md lists the rules."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import cache
from typing import Any

from recorderd_journal.appender import redact
from recorderd_journal.fold import ContextState
from recorderd_journal.folder import REDACTED
from recorderd_journal.reader import loads
from recorderd_journal.redaction.redactor import Redactor
from recorderd_journal.values import encode

_MONTHS = "January February March April May June July August September October November December".split()
_WEEKDAY = r"(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?,? )?"
_CLOCK = r"\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?"
_ZONE = r"(?:Z| ?[+-]\d\d:?\d\d| UTC| GMT)?"
_HOURS_BEHIND, _HOURS_AHEAD = 12, 14  # a journal does not say in which time zone it was written
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SECONDS = r"\d+(?:\.\d+)?"

# In each, the group is what varies.
_VARYING = {
    "<time>": (
        rf"^Wall time: ({_SECONDS}) seconds",  # Codex CLI
        rf"\bduration_(?:ms|seconds)\\?\"?[:>] ?({_SECONDS})",  # Claude Code's subagents, Codex CLI, node --test
        rf"\b\d+ (?:passed|failed|skipped|deselected|xfailed|xpassed|errors?|warnings?) in ({_SECONDS})s",  # pytest
        rf"^Ran \d+ tests? in ({_SECONDS})s",  # unittest
        rf"(?:; finished|\btarget\(s\)) in ({_SECONDS})s",  # cargo
        rf"^(?:ok  |FAIL)\t\S+\t({_SECONDS}s|\(cached\))",  # go test
        rf"^Time: +({_SECONDS} m?s(?:, estimated \d+ s)?)",  # jest
        r"^(?:real|user|sys)\t(\d+m[\d.]+)s",  # time
    ),
    "<id>": (
        r"^Chunk ID: (\w+)$",  # Codex CLI
        r"^Process Group PGID: (\d+)",  # Gemini CLI
        r"\A[\w-]+_(1\d{12})_\d+\Z",  # which gives a call the time as its id
        r"^index ([0-9a-f]{7,}\.\.[0-9a-f]{7,})(?: \d{6})?\n--- ",  # git diff, where the change itself follows
    ),
    "<kernel>": (r"^(?: - )?OS Version: Linux (\S+)",),
}
# Where a runtime or git names an id that it has made up. A model may repeat one, so it is followed everywhere.
_NEW_IDS = re.compile(
    "|".join(
        (
            r"\bagentId: (\w{8,})",
            r"\b(?:in background with|to the background \() ?ID: (\w{7,})",
            r"/tool-results/(\w{8,})\.txt",
            rf"(?:/\.claude/projects|/claude-\d+|/\.gemini/tmp)/[^/\s]+/(?:tool-outputs/session-)?({_UUID})",
            r"^Process running with session ID (\d{4,})",
            r"^\[[^\s\]]+ (?:\(root-commit\) |HEAD )?([0-9a-f]{7,})\] ",
        )
    ),
    re.MULTILINE,
)
# A line of `ls -l`, up to the name; and the line above them
_LISTED = re.compile(
    r"^([-dl][-rwxsStT]{9})[.+]? +\d+ (\S+) +(\S+) +(\S+) \w{3} [ \d]\d (?:\d\d:\d\d| \d{4}) ", re.MULTILINE
)
_BLOCKS = re.compile(r"^total [\d.,]+[KMGT]?(?=\n[-dl][-rwxsStT]{9})", re.MULTILINE)
_COMMIT = re.compile(r"\b[0-9a-f]{7,64}\b")
_WORD = re.compile(rf"{_UUID}|\w{{4,}}")
_VARYING_RULES = [(re.compile(rule, re.MULTILINE), mark) for mark, rules in _VARYING.items() for rule in rules]


class Normalizer:
    """Treats the recorded request and the new one alike. `to_copy` rewrites the original's paths.

    `commits` gives those that the recorded run made, and those that the replay has made so far.
    """

    def __init__(
        self,
        redactor: Redactor,
        recorded: Iterable[datetime],
        to_copy: Callable[[str], str] = str,
        ignored: Sequence[re.Pattern[str]] = (),
        commits: Callable[[], tuple[Sequence[str], Sequence[str]]] = lambda: ((), ()),
    ) -> None:
        self._redactor, self._ignored = redactor, ignored
        self._to_copy, self._commits = to_copy, commits
        self._made: dict[str, str] = {}  # each commit of either run, and its id now
        shifts = (timedelta(hours=-_HOURS_BEHIND), timedelta(), timedelta(hours=_HOURS_AHEAD))
        self._days = frozenset((moment + shift).date() for moment in recorded for shift in shifts)
        self._ids: set[str] = set()
        self._now_named: dict[str, str] = {}  # each recorded id's counterpart
        self._parts: dict[bytes, tuple[Any, list[str]]] = {}
        self._texts: dict[str, str] = {}

    def prepared(self, request: ContextState) -> tuple[ContextState, list[str]]:
        """The request as a journal would keep it, and the made-up ids in it."""
        ids: list[str] = []
        then, now = (list(dict.fromkeys(made)) for made in self._commits())
        self._made |= {commit: commit for commit in (*then, *now)} | dict(zip(then, now, strict=False))

        def part(kind: str, name: str, value: Any) -> Any:
            if (key := encode([name, value])) not in self._parts:
                [(_, text), *_] = redact(self._redactor, [(kind, {name: value}, {})], encode)
                kept = _with_results_in_order(loads(text)[name])
                self._parts[key] = kept, [found[found.lastindex or 0] for found in _ids_in(kept)]
                self._ids.update(self._parts[key][1])
            kept, found = self._parts[key]
            ids.extend(found)
            return kept

        system, tools = part("context_system", "system", request.system), part("context_tools", "tools", request.tools)
        messages = [part("context_append", "message", message) for message in request.messages]
        parameters = part("model_call", "parameters", request.parameters)
        return ContextState(system, messages, list(tools), parameters if type(parameters) is dict else {}), ids

    def text(self, given: str) -> str:
        if (text := self._texts.get(given)) is None:
            # Both sides are redacted, so the mark must not stand for any text.
            text = self._to_copy(given).replace(REDACTED, "<redacted>")
            for pattern in self._ignored:
                text = pattern.sub(lambda found: found[0] and "<ignored>", text)
            text = _LISTED.sub(_listed, _BLOCKS.sub("total <blocks>", text))
            for pattern, mark in _VARYING_RULES:
                text = pattern.sub(lambda found: _marked(found, mark), text)  # noqa: B023
            today = {date.today(), datetime.now(UTC).date()}
            self._days |= today
            text = _dates(self._days).sub("<date>", text)
            if self._made:
                text = _COMMIT.sub(lambda word: "<id>" if self._commit_now(word[0]) else word[0], text)
            if self._ids:
                text = _WORD.sub(lambda word: "<id>" if word[0] in self._ids else word[0], text)
            self._texts[given] = text
        return text

    def pair(self, recorded: Sequence[str], now: Sequence[str]) -> None:
        """Takes the ids of two requests that matched."""
        if len(recorded) == len(now):
            self._now_named |= {old: new for old, new in zip(recorded, now, strict=True) if old != new}

    def for_now(self, answer: str) -> str:
        """A recorded answer's text, with the paths and ids of this replay."""
        if self._now_named:
            answer = _WORD.sub(lambda word: self._now_named.get(word[0], word[0]), answer)
        if self._made:
            answer = _COMMIT.sub(lambda word: self._commit_now(word[0]) or word[0], answer)
        return self._to_copy(answer)

    def _commit_now(self, start: str) -> str:
        """For the start of a commit that either run made, as much of its id in the replay."""
        return next((new[: len(start)] for old, new in self._made.items() if old.startswith(start)), "")


def _listed(found: re.Match[str]) -> str:
    """A snapshot keeps nothing of a folder but its name, and its size depends on the file system."""
    return "<folder> " if found[1].startswith("d") else f"{' '.join(found.groups())} <time> "


def _marked(found: re.Match[str], mark: str) -> str:
    return found.string[found.start() : found.start(1)] + mark + found.string[found.end(1) : found.end()]


@cache
def _dates(days: frozenset[date]) -> re.Pattern[str]:
    """Those days alone, each with its weekday and time where they stand beside it."""
    forms = []
    for day in sorted(days):
        month, number = f"{(name := _MONTHS[day.month - 1])[:3]}(?:{name[3:]})?", f"[ 0]?{day.day}"
        forms += [
            rf"{day:%Y}[-/]{day:%m}[-/]{day:%d}(?:[T ]{_CLOCK}{_ZONE})?",
            rf"{month} {number},? {day.year}",
            rf"{month} {number} {_CLOCK}(?: [AP]M)?(?: [A-Z]+| [+-]\d+)? {day.year}{_ZONE}",
            rf"0?{day.day} {month} {day.year}(?: {_CLOCK}{_ZONE})?",
            rf"(?<=current month is ){name} {day.year}",
        ]
    return re.compile(rf"\b{_WEEKDAY}(?:{'|'.join(forms)})(?!\d)")


def _ids_in(value: Any) -> Iterator[re.Match[str]]:
    if type(value) is str:
        yield from _NEW_IDS.finditer(value)
    elif type(value) in (list, dict):
        for item in value.values() if type(value) is dict else value:
            yield from _ids_in(item)


def _with_results_in_order(message: Any) -> Any:
    """Claude Code lists the results of parallel calls as they finish."""
    if type(message) is not dict or type(blocks := message.get("content")) is not list:
        return message
    results = [block for block in blocks if type(block) is dict and "tool_use_id" in block]
    ordered = iter(sorted(results, key=lambda block: str(block["tool_use_id"])))
    return message | {"content": [next(ordered) if type(b) is dict and "tool_use_id" in b else b for b in blocks]}
