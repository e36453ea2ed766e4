"""Checks one record: reads its files, feeds the gates, and gathers the verdict."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from recorderd.audit.verify.attestations import Parsed, read_statement, timestamp_gate, witness_gate
from recorderd.audit.verify.batch_cache import BATCH_CACHE
from recorderd.audit.verify.coverage import HeadIndex
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import GATES, Failure, FailureKind, Gate
from recorderd.audit.verify.gates import LineBatch, RecordHeader, check_lines, split_record
from recorderd.audit.verify.parallel import parallel_map
from recorderd.audit.verify.pins import pin_warnings
from recorderd.audit.verify.reading import BLOCK_BYTES, LineBlocks
from recorderd.audit.verify.storage import FOLDERS, Storage
from recorderd.audit.verify.summary import Summary
from recorderd.audit.verify.timeline import CallMatcher, Step, Timeline
from recorderd.audit.verify.verdict import Verdict
from recorderd.audit.verify.witness_answer import WitnessAnswer
from recorderd.datadir.layout import companion
from recorderd_format import limits, names, progress

T = TypeVar("T")
_TOKEN_BLOCK = BLOCK_BYTES // 4  # bytes
_SHOWN_BYTES = 2000  # of a failed line


class _BatchResult(NamedTuple):
    lines: int
    steps: list[Step]  # of the readable lines
    failure: Failure | None
    failed_line: str | None


def verify_record(
    path: str,
    demands: Demands,
    storage: Storage = FOLDERS,
    *,
    parallel: bool = True,
    on_step: Callable[[Step], None] | None = None,
    hold: float = limits.TIMELINE_BYTES,
) -> Verdict:
    """`parallel=False` never forks. `on_step` sees the steps of a `Timeline` with that `hold`, before the verdict.

    Raises `OSError` if a file cannot be read; whatever is in the files gives a verdict.
    """
    with ExitStack() as opened:
        # Attestations are fixed before the lines are read, or on a live record they would cover lines that we lack.
        statements = _companion(opened, storage, companion(path, names.STATEMENTS_SUFFIX), demands.statements)
        tokens = _companion(opened, storage, companion(path, names.TIMESTAMPS_SUFFIX), demands.timestamps, _TOKEN_BLOCK)
        proofs = _companion(opened, storage, companion(path, names.PROOFS_SUFFIX), demands.proofs, _TOKEN_BLOCK)
        record = LineBlocks(opened.enter_context(storage.open(path)).read)
        header, batches = split_record(record)
        summary = Summary.of(header)
        answers: list[WitnessAnswer] = []
        if header.key and demands.ask_witness:
            from recorderd.audit.verify.witness_query import ask_witnesses

            answers = ask_witnesses(summary, demands, opened)
        heads = opened.enter_context(closing(HeadIndex()))

        attested = any((statements, tokens, proofs, answers, demands.witnesses_needed, demands.require_timestamp))
        verdict = Verdict(path, summary, pinned=bool(demands.keys), warnings=list(pin_warnings(path, demands, storage)))
        timeline = Timeline(on_step, 0 if header.is_boundary else hold) if on_step else None  # those have no outcomes
        if parallel and not on_step:  # whoever takes the steps may be printing them
            batches = _with_progress(batches, record, storage.size(path) or 0)
        is_kept = on_step and demands is BATCH_CACHE.demands and (storage.size(path) or 0) > BLOCK_BYTES
        check_each = BATCH_CACHE.map if is_kept else parallel_map
        checked = check_each(partial(_check_batch, header, demands, bool(on_step)), batches, parallel=parallel)
        _gather(verdict, checked, [reader for reader in (timeline, heads if attested else None) if reader])
        if timeline:
            timeline.finish()
        verdict.unfinished_bytes = record.unfinished
        if not verdict.failures:
            verdict.failures += _incomplete(verdict, demands)
            if attested:
                witnessed = _read_each(statements or (), lambda raw: read_statement(raw, summary, demands), parallel)
                verdict.witnesses = witness_gate(witnessed, answers, heads, summary, demands)
                stamped, batched = _read_tokens(tokens, proofs, demands.ca_file, parallel)
                verdict.timestamps = timestamp_gate(stamped, batched, heads, summary, demands)
                verdict.failures += filter(None, (verdict.witnesses.failure, verdict.timestamps.failure))

    verdict.remembered = any(answer.lines >= verdict.entries for answer in answers)
    verdict.skipped = _skipped_gates(verdict, header)
    return verdict


def unreadable(path: str, error: OSError) -> Verdict:
    """The verdict on a record of a folder that could not be opened."""
    advice = "Ask its owner for a copy that you can read."
    failure = Failure(Gate.FORMAT, FailureKind.UNREADABLE, str(error), advice=advice)
    return Verdict(path, Summary(), failures=[failure], skipped=dict.fromkeys(GATES[1:], "not run"))


def _check_batch(header: RecordHeader, demands: Demands, detailed: bool, batch: LineBatch) -> _BatchResult:
    failure, steps = check_lines(header, demands, batch, detailed=detailed)
    raw = batch.raws[(failure.line or 0) - batch.start] if failure else b""
    # A file that is no record could be a secret, and a report would show it.
    shown = raw[:_SHOWN_BYTES].decode(errors="replace") if header.key and raw else None
    return _BatchResult(len(batch.raws), steps, failure, shown)


def _with_progress(batches: Iterable[LineBatch], record: LineBlocks, size: int) -> Iterator[LineBatch]:
    with progress.task("Checking lines", size) as done:
        for batch in batches:
            done(record.bytes_read)
            yield batch


def _gather(verdict: Verdict, batches: Iterable[_BatchResult], readers: Sequence[HeadIndex | Timeline]) -> None:
    matcher = CallMatcher(verdict.summary.add_step)
    for batch in batches:
        verdict.entries += batch.lines
        if batch.failure and (verdict.ok or batch.failure.rank() < verdict.failures[0].rank()):
            verdict.failures, verdict.failed_line = [batch.failure], batch.failed_line
        verdict.summary.add_lines(batch.steps)
        matcher.add(batch.steps)
        for reader in readers:
            reader.add(batch.steps)
        if not batch.steps:
            break  # FORMAT has failed on a whole block, and gigabytes of the same may follow
    matcher.flush()
    verdict.summary.finish()
    if not verdict.entries:
        verdict.failures = [Failure(Gate.FORMAT, FailureKind.UNREADABLE, "the file is empty, or has no whole line")]


def _incomplete(verdict: Verdict, demands: Demands) -> list[Failure]:
    """The part of SEAL that only the whole record can fail."""
    summary = verdict.summary
    if demands.strict and summary.lost:
        line = summary.marks(names.LOST).first[0][0]
        why = f"line {line} counts lost events, {summary.lost:,} in all: the record does not hold all that happened"
        advice = "Ask the owner why the hook could not reach the recorder."
        return [Failure(Gate.SEAL, FailureKind.GAP, why, line, advice)]
    if demands.require_end and (verdict.unfinished_bytes or not summary.closed):
        why = "the record does not end with a SessionEnd and a Seal: the session goes on, or its end was cut off"
        advice = "Check it again once the session has ended."
        return [Failure(Gate.SEAL, FailureKind.GAP, why, verdict.entries - 1, advice)]
    return []


def _skipped_gates(verdict: Verdict, header: RecordHeader) -> dict[Gate, str]:
    skipped = {
        Gate.PQ_SIGNATURE: not header.pq_key and "not signed with ML-DSA",
        Gate.ADMISSION: (not header.admission and "the record has no admission")
        or (verdict.summary.unchecked.count > 0 and "calls under unknown event names have no scope check"),
        Gate.WITNESS: not verdict.witnesses.counted and "no statements",
        Gate.TIMESTAMP: not verdict.timestamps.counted
        and ("no token of a trusted authority" if verdict.timestamps.uncounted else "no tokens"),
    }
    first = verdict.first_failure
    if first and first.gate not in (Gate.WITNESS, Gate.TIMESTAMP) and first.kind is not FailureKind.GAP:
        skipped |= dict.fromkeys(GATES[GATES.index(first.gate) :], "not run")
    failed = {failure.gate for failure in verdict.failures}
    return {gate: why for gate in GATES if (why := skipped.get(gate)) and gate not in failed}


def _companion(
    opened: ExitStack, storage: Storage, usual: str, given: Path | None, block_bytes: int = BLOCK_BYTES
) -> LineBlocks | None:
    storage, name = (FOLDERS, os.fspath(given)) if given else (storage, usual)
    if (size := storage.size(name)) is None and not given:
        return None
    return LineBlocks(opened.enter_context(storage.open(name)).read, size, block_bytes)


def _read_each(blocks: Iterable[list[bytes]], read: Callable[[bytes], T], parallel: bool) -> Iterator[T]:
    for results in parallel_map(lambda block: [read(raw) for raw in block], blocks, parallel=parallel):
        yield from results


def _read_tokens(
    tokens: LineBlocks | None, proofs: LineBlocks | None, ca_file: Path | None, parallel: bool
) -> tuple[Iterable[Parsed], Iterable[Parsed]]:
    if not (tokens or proofs):
        return (), ()
    from recorderd.audit.verify.tokens import token_reader

    reader = token_reader(ca_file)
    return _read_each(tokens or (), reader.token, parallel), _read_each(proofs or (), reader.proof, parallel)
