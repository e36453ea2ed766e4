"""Checks one record: reads its files, feeds the gates, and gathers the verdict."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import starmap
from pathlib import Path

from recorderd.audit.render import sentences
from recorderd.audit.verify import attestations
from recorderd.audit.verify.attestations import Memory
from recorderd.audit.verify.coverage import Ledger
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.evidence import Evidence, Voucher
from recorderd.audit.verify.failure import GATES, Failure, Gate, Kind
from recorderd.audit.verify.gates import Batch, Opening, check_lines, opened_record
from recorderd.audit.verify.parallel import spread
from recorderd.audit.verify.reading import BLOCK_BYTES, Blocks
from recorderd.audit.verify.summary import Summary
from recorderd.audit.verify.timeline import Facts, Pairing, Step, Timeline
from recorderd.audit.verify.verdict import Verdict
from recorderd.datadir.layout import companion
from recorderd_format import limits, names

_Checked = tuple[int, Failure | None, str | None, list[Facts]]  # lines, their first failure and its line, their facts
_TOKEN_BLOCK_BYTES = BLOCK_BYTES // 4
_SHOWN_BYTES = 2000  # of a failed line


def check_record(
    path: str | os.PathLike[str],
    demands: Demands = Demands(),  # noqa: B008
    *,
    parallel: bool = True,
    on_step: Callable[[Step], None] | None = None,
    hold: float = limits.TIMELINE_BYTES,
) -> Verdict:
    """`parallel=False` never forks. `on_step` sees the steps of a `Timeline` with that `hold`, before the verdict.

    Raises `OSError` if a file cannot be read; whatever is in the files gives a verdict.
    """
    with ExitStack() as opened:
        # Whoever vouches is heard before the lines are read, or on a live record they would know more than we do.
        statements = _companion(opened, demands.statements, companion(path, names.STATEMENTS_SUFFIX), BLOCK_BYTES)
        tokens = _companion(opened, demands.timestamps, companion(path, names.TIMESTAMPS_SUFFIX), _TOKEN_BLOCK_BYTES)
        record = Blocks(opened.enter_context(open(path, "rb", buffering=0)))
        opening, batches = opened_record(record)
        summary = Summary(opening)
        memories = _ask(summary, demands) if opening.key else []
        ledger = opened.enter_context(closing(Ledger()))

        vouched = bool(statements or tokens or memories or demands.witnesses_needed or demands.require_timestamp)
        verdict = Verdict(os.fspath(path), 0, summary, [], {}, Evidence(), Evidence(), bool(demands.keys))
        timeline = Timeline(on_step, hold) if on_step else None
        checked = spread(partial(_checked, opening, demands, bool(on_step)), batches, parallel=parallel)
        _gather(verdict, checked, [reader for reader in (timeline, ledger if vouched else None) if reader])
        if timeline:
            timeline.finish()
        verdict.unfinished_bytes = record.unfinished
        if not verdict.failures:
            verdict.failures += _incomplete(verdict, demands)
            if vouched:
                read = partial(attestations.read_statement, summary=summary, demands=demands)
                heard = _vouchers(statements, lambda: read, parallel)
                verdict.witnesses = attestations.witness(heard, memories, ledger, summary, demands)
                stamped = _vouchers(tokens, partial(_token_reader, demands.ca_file), parallel)
                verdict.timestamps = attestations.timestamp(stamped, ledger, summary, demands)
                verdict.failures += filter(None, (verdict.witnesses.failure, verdict.timestamps.failure))

    verdict.remembered = any(memory.lines >= verdict.entries for memory in memories)
    verdict.idle = _idle(verdict, opening)
    verdict.notes = list(sentences.notes(verdict))
    verdict.not_checked = list(sentences.not_checked(verdict, demands))
    verdict.warnings = list(sentences.warnings(verdict.file, demands))
    return verdict


def unreadable(path: str, error: OSError) -> Verdict:
    """The verdict on a record of a folder that could not be opened."""
    failure = Failure(Gate.FORMAT, Kind.UNREADABLE, str(error), advice="Ask its owner for a copy that you can read.")
    idle = dict.fromkeys(GATES[1:], "not run")
    return Verdict(path, 0, Summary(Opening([])), [failure], idle, Evidence(), Evidence())


def _checked(opening: Opening, demands: Demands, detailed: bool, batch: Batch) -> _Checked:
    failure, facts = check_lines(opening, demands, batch, detailed=detailed)
    raw = batch.raws[(failure.line or 0) - batch.start] if failure else b""
    # A file that is no record could be a secret, and a report would show it.
    shown = raw[:_SHOWN_BYTES].decode(errors="replace") if opening.key and raw else None
    return len(batch.raws), failure, shown, facts


def _gather(verdict: Verdict, batches: Iterable[_Checked], readers: Sequence[Ledger | Timeline]) -> None:
    pairing = Pairing(verdict.summary.add_step)
    for count, failure, shown, facts in batches:
        verdict.entries += count
        if failure and (verdict.ok or failure.rank() < verdict.failures[0].rank()):
            verdict.failures, verdict.failed_line = [failure], shown
        lines = list(starmap(Step, facts))
        verdict.summary.add_lines(lines)
        pairing.add(lines)
        for reader in readers:
            reader.add(lines)
    pairing.give_up()
    verdict.summary.finish()
    if not verdict.entries:
        verdict.failures = [Failure(Gate.FORMAT, Kind.UNREADABLE, "the file is empty, or has no whole line")]


def _incomplete(verdict: Verdict, demands: Demands) -> list[Failure]:
    """The part of SEAL that only the whole record can fail."""
    summary = verdict.summary
    if demands.strict and summary.lost:
        line = summary.marks(names.LOST).first[0][0]
        why = f"line {line} counts lost events, {summary.lost:,} in all: the record does not hold all that happened"
        return [Failure(Gate.SEAL, Kind.GAP, why, line, "Ask the owner why the hook could not reach the recorder.")]
    if demands.require_end and (verdict.unfinished_bytes or not summary.closed):
        why = "the record does not end with a SessionEnd and a Seal: the session goes on, or its end was cut off"
        return [Failure(Gate.SEAL, Kind.GAP, why, verdict.entries - 1, "Check it again once the session has ended.")]
    return []


def _idle(verdict: Verdict, opening: Opening) -> dict[Gate, str]:
    idle = {
        Gate.PQ_SIGNATURE: not opening.pq_key and "not signed with ML-DSA",
        Gate.ADMISSION: not opening.admission and "the record has no admission",
        Gate.WITNESS: not verdict.witnesses.counted and "no statements",
        Gate.TIMESTAMP: not verdict.timestamps.counted
        and ("no token of a trusted authority" if verdict.timestamps.uncounted else "no tokens"),
    }
    first = verdict.first_failure
    if first and first.gate not in (Gate.WITNESS, Gate.TIMESTAMP) and first.kind is not Kind.GAP:
        idle |= dict.fromkeys(GATES[GATES.index(first.gate) :], "not run")
    failed = {failure.gate for failure in verdict.failures}
    return {gate: why for gate in GATES if (why := idle.get(gate)) and gate not in failed}


def _companion(opened: ExitStack, given: Path | None, usual: str, block_bytes: int) -> Blocks | None:
    if not (given or os.path.isfile(usual)):
        return None
    file = opened.enter_context(open(given or usual, "rb", buffering=0))
    return Blocks(file, os.fstat(file.fileno()).st_size if file.seekable() else None, block_bytes)


def _vouchers(
    blocks: Blocks | None, reader: Callable[[], Callable[[bytes], Voucher | str]], parallel: bool
) -> Iterator[Voucher | str]:
    if blocks:
        read = reader()
        for vouchers in spread(lambda block: [read(raw) for raw in block], blocks, parallel=parallel):
            yield from vouchers


def _token_reader(ca_file: Path | None) -> Callable[[bytes], Voucher | str]:
    from recorderd.audit.verify.tokens import token_check

    return partial(attestations.read_token, check=token_check(ca_file))


def _ask(summary: Summary, demands: Demands) -> list[Memory]:
    if not demands.ask_witness:
        return []
    from recorderd.audit.verify.witness_query import memories

    return memories(summary, demands)
