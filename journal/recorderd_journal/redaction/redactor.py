"""Takes secrets out of a payload in two steps: `apply` the rules, then `sweep` for whatever a rule has ever matched."""

from __future__ import annotations

from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_format.native import Scanner, quote
from recorderd_journal.folder import REDACTED
from recorderd_journal.redaction import Unfinished
from recorderd_journal.redaction.credentials import credentials_by_place, places_in
from recorderd_journal.redaction.escapes import Unescaped
from recorderd_journal.redaction.seen_secrets import SHORTEST, SeenSecrets
from recorderd_journal.redaction.values import is_distinctive

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from recorderd_journal.redaction.credentials import Place
    from recorderd_journal.redaction.text import Span
    from recorderd_journal.rules import Redaction, Steps

    Payload = dict[str, Any]

_parse = Scanner().parse
_QUOTINGS = 4
_DEFINING_TOOLS = ("context_tools", "model_call")
_SCHEMA_WORDS = ("type", "required", "format", "$ref", "$schema")  # a tool's schema needs these as they are
# Content that is left out still folds, to a request that shows the marker.
_BLANK_MESSAGE = {"role": "user", "content": REDACTED}
_BLANKS = {"message": _BLANK_MESSAGE, "messages": [_BLANK_MESSAGE], "tools": [{"name": REDACTED}]}
_SCHEMA_VALUES = ("default", "const", "enum", "examples")


class Redactor:
    """`left_out` gathers the cause for each payload that could not be redacted, until the journal has counted it."""

    def __init__(self, rules: Redaction, seen: SeenSecrets | None = None) -> None:
        self._rules = rules
        self._any_rule = bool(rules.keys or rules.paths or rules.patterns)
        self.seen = SeenSecrets() if seen is None else seen
        self.left_out: list[str] = []
        # What was found in the payload at hand: by the built-in rules, and by the user's patterns.
        self._credentials: dict[Place, set[Span]] = {}
        self._matches: dict[str, list[Span]] = {}
        self._gave_up = ""

    def apply(self, payload: Payload, encoded: bytes = b"", kind: str = "") -> Payload:
        """With the payload's JSON in `encoded`, one that holds no secret is returned as it is. So too in `sweep`."""
        self._credentials, self._matches, self._gave_up = {}, {}, ""
        self._search(places := places_in(payload))
        if self._credentials or self._any_rule or not encoded or _may_be_deep(encoded, places):
            tools = payload.get("tools") if kind in _DEFINING_TOOLS else None
            payload = self._apply({**payload, "tools": []} if tools else payload, self._rules.paths, 0)
            if tools:
                payload["tools"] = self._schema(tools, _below(self._rules.paths, "tools"), False, self._cut, "tools")
        self._credentials, self._matches = {}, {}
        return self._leave_out(payload, self._gave_up) if self._gave_up else payload

    def _leave_out(self, payload: Payload, cause: str) -> Payload:
        self.left_out.append(cause)
        return {name: _BLANKS.get(name, REDACTED) for name in payload}

    def _search(self, places: list[Place]) -> None:
        """All rules look at the same text, or one could cut up what another would have found."""
        try:
            if self._rules.credentials:
                self._credentials |= credentials_by_place(places)
            if self._rules.patterns and not self._gave_up:
                from recorderd_journal.redaction.patterns import matches

                pieces = list({piece for _, text in places for piece in text.split(REDACTED)} - self._matches.keys())
                self._matches.update(zip(pieces, matches(self._rules.patterns, pieces), strict=True))
        except Unfinished as error:
            self._gave_up = str(error)
        except MemoryError:
            self._gave_up = "redaction ran out of memory"

    def sweep(self, payload: Payload, encoded: bytes = b"", kind: str = "") -> Payload:
        try:
            return self._swept(payload, encoded, kind)
        except Unfinished as error:
            return self._leave_out(payload, str(error))

    def _swept(self, payload: Payload, encoded: bytes, kind: str) -> Payload:
        # Quoted text can spell a secret in many ways, but each needs a backslash.
        if not self.seen or (
            encoded and not (b"\\\\" in encoded or b"\\ud" in encoded or any(self.seen.spans(encoded)))
        ):
            return payload
        return {
            name: self._schema(value, [], False, lambda _, text: self._scrub(text))
            if name == "tools" and kind in _DEFINING_TOOLS
            else self._sweep(value)
            for name, value in payload.items()
        }

    def _apply(self, value: Any, paths: list[Steps], depth: int, key: str = "") -> Any:
        if depth > limits.JOURNAL_NESTING:
            return REDACTED
        if () in paths:
            return self._remove(value)
        if type(value) is str:
            return self._cut(key, self._within_json(key, value, paths, depth) if self._any_rule else value)
        if type(value) is list:
            below = _below(paths, None)
            return [self._apply(item, below, depth + 1, key) for item in value]
        if type(value) is dict:
            items = [
                self._remove(item)
                if name.casefold() in self._rules.keys
                else self._apply(item, _below(paths, name), depth + 1, name)
                for name, item in value.items()
            ]
            return _object([self._cut(None, name) for name in value] if depth else list(value), items)
        return value

    def _within_json(self, key: str, text: str, paths: list[Steps], depth: int) -> str:
        """If `text` is itself JSON, apply the rules to its value. Text in which nothing changes keeps its bytes."""
        if (inner := _json_in(text)) is None:
            return text
        self._search(places_in(inner))
        if (changed := self._apply(inner, paths, depth + 1)) == inner:
            return text
        import json

        text = json.dumps(changed, ensure_ascii=text.isascii())
        self._search([(None, key), (key, text)])
        return text

    def _sweep(self, value: Any) -> Any:
        if type(value) is str:
            return self._scrub(value)
        if type(value) is list:
            return [self._sweep(item) for item in value]
        if type(value) is dict:
            return _object([self._scrub(name) for name in value], [self._sweep(item) for item in value.values()])
        return value if REDACTED not in self._scrub(str(value)) else REDACTED

    def _schema(
        self, value: Any, paths: list[Steps], secret: bool, clean: Callable[[str, str], str], key: str = ""
    ) -> Any:
        """Tool definitions keep their shape: only prose and sample values change, and only from string to string."""
        secret = secret or () in paths
        if type(value) is list:
            return [self._schema(item, _below(paths, None), secret, clean, key) for item in value]
        if type(value) is dict:
            ruled = key.casefold() in self._rules.keys
            return {
                name: item
                if name in _SCHEMA_WORDS and type(item) is not dict
                else self._schema(item, _below(paths, name), secret or (ruled and name in _SCHEMA_VALUES), clean, name)
                for name, item in value.items()
            }
        if type(value) is str:
            # A property of that name has an object for its schema. A string is a setting, such as a server's token.
            return (
                self._remove(value)
                if secret or (key != "name" and key.casefold() in self._rules.keys)
                else clean(key, value)
            )
        return value

    def _remove(self, value: Any) -> str:
        """Remember every string in a value that a rule takes out."""
        pending = [value]
        while pending:
            value = pending.pop()
            if type(value) is dict:
                pending += value.values()
            elif type(value) is list:
                pending += value
            elif type(value) in (str, int) and len(text := str(value)) >= SHORTEST and text not in REDACTED:
                for spelling in _spellings(text):
                    self.seen.add(spelling)
                if (inner := _json_in(text)) is not None:
                    pending.append(inner)
        return REDACTED

    def _cut(self, key: str | None, text: str) -> str:
        """Take out what was found in a string. What the user's rules name is remembered, even if it is a word."""
        spans = list(self._credentials.get((key, text), ()))
        for start, end in spans:
            if is_distinctive(text[start:end]):
                self._remove(text[start:end])
        at = 0
        for piece in text.split(REDACTED) if self._any_rule else ():
            for start, end in self._matches.get(piece, []) + _quoted_pairs(self._rules.keys, piece):
                self._remove(piece[start:end])
                spans.append((at + start, at + end))
            at += len(piece) + len(REDACTED)
        return REDACTED.join([text[start:end] for start, end in _between(spans)]) if spans else text

    def _scrub(self, text: str) -> str:
        if len(text) < SHORTEST or not self.seen:
            return text
        data = text.encode("utf-8", "surrogatepass")
        spans = list(self.seen.spans(data))
        if b"\\" in data:
            bare = Unescaped(data)
            for stretch in bare.around_escapes(self.seen.longest):
                spans += [
                    (bare.original(start), bare.original(end)) for start, end in self.seen.spans(bare.text, *stretch)
                ]
        return REDACTED.join([data[start:end].decode("utf-8", "surrogatepass") for start, end in _between(spans)])


def _may_be_deep(encoded: bytes, places: list[Place]) -> bool:
    """A payload that is nearly all text is quicker to walk than its brackets are to count."""
    is_mostly_text = len(places) < 64 and len(encoded) < 1.1 * sum(len(text) for _, text in places)
    return is_mostly_text or encoded.count(b"[") + encoded.count(b"{") > limits.JOURNAL_NESTING


def _below(paths: list[Steps], step: str | None) -> list[Steps]:
    return paths and [steps[1:] for steps in paths if steps and steps[0] == step]


def _quoted_pairs(keys: set[str], text: str) -> list[Span]:
    """The strings of these keys in text that is not JSON as a whole: a log line, a Python `repr`, a cut-off result."""
    if not (keys and ":" in text and any(map(text.casefold().__contains__, keys))):
        return []
    import re

    names = "|".join(map(re.escape, sorted(keys)))
    inside = r"(?>(?:\\.|(?!\1)[^\\\n])+)"  # not `++`, which Python 3.11.2 gets wrong around a look-ahead
    pairs = re.finditer(rf"""["'](?:{names})["']\s*:\s*(["'])({inside})""", text, re.IGNORECASE)
    return [pair.span(2) for pair in pairs]


def _between(spans: list[tuple[int, int]]) -> list[tuple[int, int | None]]:
    """What is left around spans that may overlap."""
    kept: list[tuple[int, int | None]] = []
    reached = 0
    for start, end in sorted(spans):
        if start >= reached:
            kept.append((reached, start))
        reached = max(reached, end)
    return [*kept, (reached, None)]


def _object(names: list[str], items: list[Any]) -> dict[str, Any]:
    """Two names that were redacted alike must not swallow each other's values."""
    fields: dict[str, Any] = {}
    for name, item in zip(names, items, strict=True):
        fields[f"{name}#{len(fields)}" if name in fields else name] = item
    return fields


def _json_in(text: str) -> Any:
    try:
        return _parse(text) if text.lstrip()[:1] in ("{", "[", '"') else None
    except (BadData, RecursionError):
        return None


def _spellings(secret: str) -> list[bytes]:
    """As it is, as an event's JSON holds it, and as it reads once escapes are undone."""
    forms = {secret, secret.strip()}
    forms |= {quote(form)[1:-1] for form in forms}
    if "\\" in secret:  # undoing its own backslashes could leave it too short to be known
        import json

        for _ in range(_QUOTINGS):
            forms |= {quoted(form)[1:-1] for form in forms for quoted in (quote, json.dumps)}
    bare = Unescaped(secret.strip().encode("utf-8", "surrogatepass")).text
    return [bare, *(form.encode("utf-8", "surrogatepass") for form in forms)]
