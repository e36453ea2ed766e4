"""What to redact and how long to keep, checked before anything is written. The hook imports this."""

from __future__ import annotations

import os

from recorderd_durable.files import read_file
from recorderd_format import limits
from recorderd_format.canonical import parse
from recorderd_format.errors import BadData, Prefixed
from recorderd_journal.folder import RULES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from recorderd_journal.folder import StrPath

    Steps = tuple[str | None, ...]  # None stands for every element of a list


class Redaction:
    """`keys` match at any depth in any case, `paths` from a payload's root, `patterns` inside strings in any case.

    `credentials` adds the built-in rules for passwords, tokens and private keys.
    """

    def __init__(
        self,
        *,
        keys: Sequence[str] = (),
        paths: Sequence[str] = (),
        patterns: Sequence[str] = (),
        credentials: bool = True,
    ) -> None:
        if not isinstance(credentials, bool):
            raise BadData("redact.credentials must be true or false")
        self.keys = {form for key in _texts("keys", keys) for form in _forms(key.strip().casefold())}
        self.paths = [_steps(path.strip()) for path in _texts("paths", paths)]
        self.patterns = [_checked(pattern) for pattern in _texts("patterns", patterns)]
        self.credentials = credentials

    @classmethod
    def combined(cls, *several: Redaction | None) -> Redaction:
        """Every rule of each. Credentials stay only if one of them says so."""
        whole = cls()
        for part in filter(None, several):
            whole.keys |= part.keys
            whole.paths += part.paths
            whole.patterns += part.patterns
            whole.credentials &= part.credentials
        return whole


class Retention:
    """The oldest journals go first, until all three limits hold."""

    def __init__(self, *, days: float | None = None, max_runs: int | None = None, max_bytes: int | None = None) -> None:
        self.days, self.max_runs, self.max_bytes = days, max_runs, max_bytes
        for name, value in vars(self).items():
            if value is not None and not (type(value) in (int, float) and value > 0):
                raise BadData(f"retention.{name} must be a number above 0, not {value!r}")
        if not (days or max_runs or max_bytes):
            raise BadData("retention needs one of days, max_runs and max_bytes")


def rules_from(settings: Mapping[str, Any]) -> tuple[Redaction | None, Retention | None]:
    """From `rules.json`, or from a harness's `logging`."""
    redact, keep = settings.get("redact"), settings.get("retention")
    if isinstance(redact, list):
        redact = {"patterns": redact}
    return (
        None if redact is None else Redaction(**_known("redact", redact, "keys", "paths", "patterns", "credentials")),
        None if keep is None else Retention(**_known("retention", keep, "days", "max_runs", "max_bytes")),
    )


def read_rules(trace_dir: StrPath) -> tuple[Redaction | None, Retention | None]:
    path = os.path.join(trace_dir, RULES)
    if not os.path.lexists(path):
        return None, None
    return read_file(path, limits.JOURNAL_RULES_BYTES, lambda data: rules_from(_settings(data)))


def wants_snapshots(trace_dir: StrPath) -> bool:
    path = os.path.join(trace_dir, RULES)
    return not os.path.lexists(path) or read_file(path, limits.JOURNAL_RULES_BYTES, _settings).get("snapshots", True)


def _settings(data: bytes) -> dict[str, Any]:
    settings = _known("the file", parse(data), "redact", "retention", "snapshots")
    if not isinstance(settings.get("snapshots", True), bool):
        raise BadData(f"snapshots must be true or false, not {settings['snapshots']!r}")
    return settings


def _known(where: str, settings: object, *names: str) -> dict[str, Any]:
    """A misspelt rule would silently redact nothing, so an unknown name is refused."""
    if not isinstance(settings, dict):
        raise BadData(f"{where} must be an object with {', '.join(names)}")
    for name in settings:
        if name not in names:
            raise BadData(f"{where} has the unknown setting {name!r}; it takes {', '.join(names)}")
    return settings


def _texts(name: str, values: object) -> Sequence[str]:
    if not isinstance(values, list | tuple) or not all(isinstance(value, str) and value.strip() for value in values):
        raise BadData(f"redact.{name} must be a list of strings, none of them empty")
    return values


def _forms(key: str) -> list[str]:
    """An accent can be a character of its own or part of its letter, and nobody can see which."""
    if key.isascii():
        return [key]
    from unicodedata import normalize

    return [normalize("NFC", key), normalize("NFD", key)]


def _steps(path: str) -> Steps:
    steps: list[str | None] = []
    for part in path.split("."):
        key = part.removesuffix("[*]")
        if not key.replace("_", "x").replace("-", "x").isalnum():
            raise BadData(f"the redaction path {path!r} is not keys joined by dots, each perhaps followed by [*]")
        steps += [key] if key == part else [key, None]
    return tuple(steps)


def _checked(pattern: str) -> str:
    import re

    with Prefixed(f"the redaction pattern {pattern!r} is no regular expression: ", re.error, OverflowError):
        compiled = re.compile(pattern, re.IGNORECASE)
    if compiled.match(""):
        raise BadData(f"the redaction pattern {pattern!r} matches the empty string")
    return pattern
