"""Reads the running totals that the hook takes from a transcript. docs/reference/record.md has their form."""

from recorderd_format import limits, names

COUNTS = ("calls", *names.TOKENS)
MOST_TOKENS = 2**40  # a forged count is cut to this


class TranscriptTotals:
    """Each statement holds the totals since a start, so one that is lost, late or repeated changes nothing."""

    def __init__(self, *, has_baseline: bool = True) -> None:
        """There is no baseline in a successor, whose first totals may be in the earlier record already."""
        self._has_baseline = has_baseline
        self._highest: dict[str, list[int]] = {}  # by start and model
        self._provisional: set[str] = set()  # the starts whose latest totals may be too low
        self._behind = self._missed = False

    @property
    def at_least(self) -> bool:
        return bool(self._provisional)

    @property
    def has_unknown(self) -> bool:
        """Some model calls are in no totals."""
        return self._behind or self._missed

    def model_is_called(self) -> None:
        self._behind = True

    def starts(self) -> None:
        self._missed, self._behind, self._has_baseline = self.has_unknown, False, True

    def add(self, statement: object) -> dict[str, dict[str, int]]:
        """Returns what is new in it: the `COUNTS` of each model."""
        first, *entries = str(statement).split(" ")
        start, totals = first.removesuffix(names.AT_LEAST)[:20], dict(map(_entry, entries[: limits.USAGE_MODELS]))
        self._behind = not start.isdecimal() or "" in totals or len(self._highest) > limits.LISTED
        if self._behind:
            return {}
        if totals:
            (self._provisional.add if first.endswith(names.AT_LEAST) else self._provisional.discard)(start)
        new = {}
        for model, counts in totals.items():
            before = self._highest.get(key := f"{start} {model}", [0] * len(COUNTS) if self._has_baseline else counts)
            self._highest[key] = [*map(max, counts, before)]
            new[model] = {name: max(0, now - then) for name, now, then in zip(COUNTS, counts, before, strict=True)}
        self._has_baseline = True
        return {model: counts for model, counts in new.items() if any(counts.values())}


def _entry(text: str) -> tuple[str, list[int]]:
    """The model is empty if the entry has another form."""
    model, *counts = text.rsplit(",", len(COUNTS))
    if len(counts) < len(COUNTS) or not all(count.isdecimal() and len(count) < 20 for count in counts):
        return "", []
    return model[: limits.NAME_CHARS], [min(int(count), MOST_TOKENS) for count in counts]
