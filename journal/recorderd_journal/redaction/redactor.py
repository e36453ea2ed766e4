"""Takes secrets out of a payload in two steps: `apply` the rules, then `sweep` for whatever a rule has ever matched."""

from __future__ import annotations

from recorderd_format import limits
from recorderd_format.errors import BadData
from recorderd_format.native import Scanner, quote
from recorderd_journal.folder import REDACTED
from recorderd_journal.redaction.credentials import EVERY_SHAPE, patterns_for, shapes_in
from recorderd_journal.redaction.escapes import Unescaped
from recorderd_journal.redaction.seen_secrets import SHORTEST, SeenSecrets

TYPE_CHECKING = False
if TYPE_CHECKING:
    import re
    from collections.abc import Callable
    from typing import Any

    from recorderd_journal.rules import Redaction, Steps

    Payload = dict[str, Any]

_parse = Scanner().parse
_QUOTINGS = 4
_DEFINING_TOOLS = ("context_tools", "model_call")
_SCHEMA_WORDS = ("type", "required", "format", "$ref", "$schema")  # a tool's schema needs these as they are
_SCHEMA_VALUES = ("default", "const", "enum", "examples")


class Redactor:
    def __init__(self, rules: Redaction, seen: SeenSecrets | None = None) -> None:
        self._rules = rules
        self._any_rule = bool(rules.keys or rules.paths or rules.patterns)
        self._shapes = EVERY_SHAPE  # of the credentials that the payload at hand could hold
        self.seen = SeenSecrets() if seen is None else seen

    def apply(self, payload: Payload, encoded: bytes = b"", kind: str = "") -> Payload:
        """With the payload's JSON in `encoded`, one that nothing can match is returned at once. So too in `sweep`."""
        self._shapes = EVERY_SHAPE if self._rules.credentials else []
        if encoded and self._shapes and not (self._any_rule and b"\\\\u00" in encoded):  # quoting can hide a word
            self._shapes = shapes_in(encoded)
        if encoded and not (self._any_rule or self._shapes) and _is_shallow(encoded):
            return payload
        tools = payload.get("tools") if kind in _DEFINING_TOOLS else None
        applied: Payload = self._apply({**payload, "tools": []} if tools else payload, self._rules.paths, 0)
        if tools:
            applied["tools"] = self._schema(tools, _below(self._rules.paths, "tools"), False, self._match)
        return applied

    def sweep(self, payload: Payload, encoded: bytes = b"", kind: str = "") -> Payload:
        # Quoted text can spell a secret in many ways, but each needs a backslash.
        if not self.seen or (
            encoded and not (b"\\\\" in encoded or b"\\ud" in encoded or any(self.seen.spans(encoded)))
        ):
            return payload
        return {
            name: self._schema(value, [], False, self._scrub)
            if name == "tools" and kind in _DEFINING_TOOLS
            else self._sweep(value)
            for name, value in payload.items()
        }

    def _apply(self, value: Any, paths: list[Steps], depth: int) -> Any:
        if depth > limits.JOURNAL_NESTING:
            return REDACTED
        if () in paths:
            return self._remove(value)
        if type(value) is str:
            if self._any_rule:
                value = _within_json(value, lambda inner: self._apply(inner, paths, depth + 1))
            return self._match(value)
        if type(value) is list:
            below = _below(paths, None)
            return [self._apply(item, below, depth + 1) for item in value]
        if type(value) is dict:
            keys = self._rules.keys
            items = [
                self._remove(item) if name.casefold() in keys else self._apply(item, _below(paths, name), depth + 1)
                for name, item in value.items()
            ]
            return _object([self._match(name) for name in value] if depth else list(value), items)
        return value

    def _sweep(self, value: Any) -> Any:
        if type(value) is str:
            return self._scrub(value)
        if type(value) is list:
            return [self._sweep(item) for item in value]
        if type(value) is dict:
            return _object([self._scrub(name) for name in value], [self._sweep(item) for item in value.values()])
        return value if REDACTED not in self._scrub(str(value)) else REDACTED

    def _schema(self, value: Any, paths: list[Steps], secret: bool, clean: Callable[[str], str], key: str = "") -> Any:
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
                else clean(value)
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

    def _match(self, text: str) -> str:
        """Patterns all look at the same text, or one could cut up what another would have found."""
        patterns = self._rules.patterns + (patterns_for(text, self._shapes) if len(text) > 7 else [])
        if self._rules.keys and ":" in text and any(map(text.casefold().__contains__, self._rules.keys)):
            patterns.append(_quoted_pair(self._rules.keys))
        if not patterns:
            return text
        pieces = []
        for piece in text.split(REDACTED):
            spans = [span for pattern in patterns for span in _found(pattern, piece, pattern in self._rules.patterns)]
            for start, end in spans:
                self._remove(piece[start:end])
            pieces.append(REDACTED.join([piece[start:end] for start, end in _between(spans)]))
        return REDACTED.join(pieces)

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


def _is_shallow(encoded: bytes) -> bool:
    return encoded.count(b"[") + encoded.count(b"{") <= limits.JOURNAL_NESTING


def _below(paths: list[Steps], step: str | None) -> list[Steps]:
    return paths and [steps[1:] for steps in paths if steps and steps[0] == step]


def _found(pattern: re.Pattern[str], text: str, whole: bool) -> list[tuple[int, int]]:
    return [match.span((not whole and match.lastgroup) or 0) for match in pattern.finditer(text) if match.group()]


def _quoted_pair(keys: set[str]) -> re.Pattern[str]:
    """A key and its string in text that is not JSON as a whole: a log line, a Python `repr`, a cut-off result."""
    import re

    names = "|".join(map(re.escape, sorted(keys)))
    inside = r"(?>(?:\\.|(?!\1)[^\\\n])+)"  # not `++`, which Python 3.11.2 gets wrong around a look-ahead
    return re.compile(rf"""["'](?:{names})["']\s*:\s*(["'])(?P<secret>{inside})""", re.IGNORECASE)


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


def _within_json(text: str, change: Callable[[Any], Any]) -> str:
    """If `text` is itself JSON, change the value in it. Text in which nothing changes keeps its bytes."""
    inner = _json_in(text)
    if inner is None or (changed := change(inner)) == inner:
        return text
    import json

    return json.dumps(changed, ensure_ascii=text.isascii())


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
