"""A session's tokens, by model."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from recorderd_format import limits, names

COUNTS = ("calls", *names.TOKENS)
_MOST = 2**40  # a forged count is cut to this


class Usage(Struct):
    """`source` is `gateway` or `transcript`, and None where nothing says what was used."""

    source: str | None = None
    models: dict[str, dict[str, int]] = {}  # each has `COUNTS`
    providers: dict[str, str] = {}  # by model
    uncounted: int = 0  # model calls or transcripts whose tokens are not in `models`

    def add(self, model: str, provider: str, counts: Mapping[str, int]) -> None:
        if model not in self.models and len(self.models) >= limits.USAGE_MODELS:
            self.uncounted += 1
        elif any(counts.values()):
            self.providers.setdefault(model, provider)
            totals = self.models.setdefault(model, dict.fromkeys(COUNTS, 0))
            for name, count in counts.items():
                totals[name] += count

    def add_call(self, labels: Mapping[str, Any]) -> None:
        """From a `recorderd.ModelCall`. A call that failed before it had counts costs nothing."""
        self.source = "gateway"
        if counts := {name: _count(labels[label]) for name, label in names.TOKENS.items() if label in labels}:
            model, provider = (str(labels.get(name))[: limits.NAME_CHARS] for name in (names.MODEL, names.PROVIDER))
            self.add(model, provider, {"calls": 1, **counts})
        elif labels.get(names.FAILED, "cancelled") in ("cancelled", "cut"):
            self.uncounted += 1

    def include(self, other: "Usage") -> None:
        self.source, self.uncounted = other.source, self.uncounted + other.uncounted
        for model, counts in other.models.items():
            self.add(model, other.providers[model], counts)

    def groups(self) -> list[dict[str, Any]]:
        return [{"model": model, "provider": self.providers[model], **counts} for model, counts in self.models.items()]

    def as_json(self) -> dict[str, Any] | None:
        return {"source": self.source, "models": self.groups(), "uncounted": self.uncounted} if self.source else None


class TranscriptUsage(Struct):
    """Adds up a record's `recorderd.usage` labels.

    Each holds the running totals since a start, so one that is lost, late or repeated changes nothing.
    """

    usage: Usage
    has_baseline: bool  # False in a successor, whose first totals may be in the earlier record already
    behind: bool = False  # the model may have been called since the latest totals
    highest: dict[str, list[int]] = {}  # by start and model

    def add(self, event: str, label: object) -> None:
        start, *entries = str(label).split(" ")
        totals = dict(map(_totals, entries[: limits.USAGE_MODELS]))
        if event == names.SESSION_START and self.behind:  # that turn is in no start's totals
            self.usage.uncounted += 1
        self.behind = not start.isdecimal() or "" in totals or len(self.highest) > limits.LISTED
        if self.behind:
            return
        self.usage.source = "transcript"
        for model, counts in totals.items():
            key = f"{start[:20]} {model}"
            before = self.highest.get(key, [0] * len(COUNTS) if self.has_baseline else counts)
            more = [max(0, now - then) for now, then in zip(counts, before, strict=True)]
            self.usage.add(model, "anthropic", dict(zip(COUNTS, more, strict=True)))
            self.highest[key] = [*map(max, counts, before)]
        self.has_baseline = True


def _totals(entry: str) -> tuple[str, list[int]]:
    """The model is empty if the entry has another form."""
    model, *counts = entry.rsplit(",", len(COUNTS))
    if len(counts) < len(COUNTS) or not all(count.isdecimal() and len(count) < 20 for count in counts):
        return "", []
    return model[: limits.NAME_CHARS], [_count(int(count)) for count in counts]


def _count(value: object) -> int:
    return min(max(value, 0), _MOST) if isinstance(value, int) else 0
