"""A transcript's own words, for a page and a terminal alike. They hold an agent's text unescaped."""

from collections import Counter
from collections.abc import Iterator

from recorderd.audit.render import sentences
from recorderd.audit.transcript.cost import Cost
from recorderd.audit.transcript.entries import Proof, TranscriptEntry, TranscriptTurn
from recorderd.audit.transcript.transcript import Transcript
from recorderd_format.text import counted
from recorderd_journal.spending import dollars

PROOFS = {
    Proof.PROVEN: "It has the fingerprint that the signed record holds for it.",
    Proof.VOUCHED: "It is in a part of the journal whose hash the signed record holds.",
    Proof.REDACTED: "A redaction rule changed it, so it cannot be checked.",
    Proof.UNVOUCHED: "Nothing in the record covers it: it came after the last head, or the journal was changed.",
    Proof.RECORD_FAILS: "The record fails its check, so it proves nothing.",
    Proof.MISMATCH: "The journal holds something else than the record's fingerprint stands for, so it is not shown.",
}
_OBSERVED = {"exec": "program", "connect": "connection"}
_SPEAKERS = {"prompt": "Prompt", "answer": "Answer", "subagent": "Subagent"}


def title(entry: TranscriptEntry) -> str:
    if entry.title or entry.kind in _SPEAKERS:
        return entry.title or _SPEAKERS[entry.kind]
    if not (step := entry.step):
        return "(no tool name)"
    return sentences.title(step) + (f" ({step.cause})" if step.cause else "")


def subject(entry: TranscriptEntry) -> str:
    """Without a journal, what the record says that the call named."""
    return entry.subject or ", ".join(sentences.inside_names(entry.step) if entry.step else ())


def marks(entry: TranscriptEntry) -> list[str]:
    return sentences.marks(entry.step) if entry.step else ["only in the journal"] * (entry.kind == "call")


def outside(entry: TranscriptEntry) -> list[str]:
    return sentences.outside_words(entry.step.outside) if entry.step and entry.step.outside else []


def took(entry: TranscriptEntry) -> str:
    ms = entry.step.took_ms if entry.step and entry.kind == "call" else None
    return "" if ms is None else sentences.duration(ms)


def observed_inside(entry: TranscriptEntry) -> str:
    """Such as "4 reads, 1 write"."""
    kinds = Counter(one.recorded.observation.kind for one in entry.observed if not one.recorded.outside)
    return ", ".join(counted(count, _OBSERVED.get(kind, kind)) for kind, count in kinds.items())


def price(cost: Cost) -> str:
    return "cost unknown" if cost.usd is None else "at least " * cost.partial + "~" * cost.estimated + dollars(cost.usd)


def tokens(cost: Cost) -> str:
    cached = f" ({cost.tokens_cached:,} cached)" if cost.tokens_cached else ""
    return f"{cost.tokens_in:,} tokens in{cached}, {cost.tokens_out:,} out"


def figures(turn: TranscriptTurn) -> Iterator[str]:
    if turn.until_ms > turn.at_ms:
        yield sentences.duration(turn.until_ms - turn.at_ms)
    if turn.calls:
        yield counted(turn.calls, "call") + (f", {turn.failed:,} failed" if turn.failed else "")
    if turn.cost.model_calls:
        yield from (tokens(turn.cost), price(turn.cost))


def totals(transcript: Transcript) -> Iterator[str]:
    turns, cost = transcript.turns, transcript.cost
    yield counted(turns[-1].number if turns else 0, "turn")
    yield counted(sum(turn.calls for turn in turns), "call")
    if cost.model_calls:
        yield from (counted(cost.model_calls, "model call"), tokens(cost), price(cost))
        if cost.usd is not None and cost.estimated:
            yield "~ is an estimate from list prices"


def notes(transcript: Transcript) -> Iterator[str]:
    if not transcript.has_journal:
        yield "There is no journal, so this shows what was done and not its content."
    elif lines := transcript.unvouched_lines:
        yield f"No head in the record covers the journal's last {counted(lines, 'line')}, nor any cost that they state."
