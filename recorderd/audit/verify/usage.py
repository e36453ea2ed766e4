"""A session's tokens, by model."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from recorderd_format import limits, names
from recorderd_format.transcript_totals import COUNTS, MOST_TOKENS, TranscriptTotals


class Usage(Struct):
    """`source` is `gateway` or `transcript`, and None where nothing says what was used."""

    source: str | None = None
    models: dict[str, dict[str, int]] = {}  # each has `COUNTS`
    providers: dict[str, str] = {}  # by model
    uncounted: int = 0  # model calls or transcripts whose tokens are not in `models`
    at_least: bool = False  # the counts in `models` may be too low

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

    def add_totals(self, totals: TranscriptTotals, event: str, label: object) -> None:
        """From a line with the label `recorderd.usage`."""
        self.source = "transcript"
        if event == names.SESSION_START:
            totals.starts()
        for model, counts in totals.add(label).items():
            self.add(model, "anthropic", counts)

    def include(self, other: "Usage") -> None:
        self.source, self.uncounted = other.source, self.uncounted + other.uncounted
        for model, counts in other.models.items():
            self.add(model, other.providers[model], counts)

    def groups(self) -> list[dict[str, Any]]:
        return [{"model": model, "provider": self.providers[model], **counts} for model, counts in self.models.items()]

    def as_json(self) -> dict[str, Any] | None:
        doubts = {"uncounted": self.uncounted, "at_least": self.at_least}
        return {"source": self.source, "models": self.groups(), **doubts} if self.source else None


def _count(value: object) -> int:
    return min(max(value, 0), MOST_TOKENS) if isinstance(value, int) else 0
