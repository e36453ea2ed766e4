"""A session's transcript, changes and evidence."""

from contextlib import closing, nullcontext
from typing import Any

from recorderd.audit.collection.placement import Placement
from recorderd.audit.disclosure.snapshot_binding import SnapshotBinding
from recorderd.audit.render.record_section import RecordSection
from recorderd.audit.transcript.entries import Block, Proof, TranscriptEntry
from recorderd.audit.transcript.file_changes import changes_in
from recorderd.audit.transcript.transcript import Transcript
from recorderd.ui.session import ShownSession
from recorderd.ui.urls import Address, NotFound
from recorderd_format import limits
from recorderd_format.errors import RecorderdError
from recorderd_journal.snapshots.session_diff import SessionDiff

_LISTED = 50


def transcript_page(session: ShownSession, address: Address, *, is_poll: bool) -> dict[str, Any]:
    """`line` picks the page by a line of the record. The page `last` is the latest entries, and moves on with them."""
    size, line = limits.CONSOLE_PAGE_ENTRIES, address.number("line")
    follows = address.get("page") == "last"
    page = None if follows else address.number("page")
    is_opening = session.is_slow_to_read and not (is_poll or follows) and line is None and (page or 1) == 1
    transcript = session.opening() if is_opening else session.transcript()
    pages = max(1, -(-len(transcript) // size))
    if line is not None:
        page = transcript.position_of(line) // size + 1
    page = pages if follows else min(page or 1, pages)
    start = max(0, len(transcript) - size) if follows else (page - 1) * size

    def place(position: int) -> str:
        return session.address.link(page=position // size + 1 if position >= size else None)

    return {
        "transcript": transcript,
        "window": session.window(transcript, start, size),
        "is_opening": is_opening,
        "follows": follows,
        "page": page,
        "pages": pages,
        "turn_link": lambda turn: f"{place(turn.position)}#turn{turn.number}",
        "place": place,
        "target": None if line is None else transcript.position_of(line),
        "notable": {} if is_opening else session.kept("notable", lambda: _notable(session, transcript)),
        "poll_seconds": 0 if is_opening else None,
    }


def _notable(session: ShownSession, transcript: Transcript) -> dict[str, tuple[int, list[TranscriptEntry]]]:
    """What a reader looks for first: how many entries there are of each kind, and the first few."""
    seen = (
        session.view.observations(session.file, 0, session.verdict.entries) if session.verdict.observed_outside else ()
    )
    calls = [step for step in transcript.steps if step.is_tool]
    seqs = {
        "outside": [*(step.seq for step in calls if step.outside), *(seq for seq, one in seen if one.recorded.outside)],
        "failed": [step.seq for step in calls if step.result == "failed"],
        "without outcome": [step.seq for step in calls if step.result == "no outcome"],
    }
    found = {name: set(map(transcript.position_of, of_kind)) for name, of_kind in seqs.items()}
    found["failed"].update(transcript.positions_of("error"))
    return {
        name: (len(positions), [*map(transcript.heading, sorted(positions)[:_LISTED])])
        for name, positions in found.items()
        if positions
    }


def entry_page(session: ShownSession, position: int) -> dict[str, Any]:
    transcript = session.transcript()
    if position >= len(transcript):
        raise NotFound(f"this transcript has no entry {position}")
    (entry,) = session.window(transcript, position, 1).turns[0][1]
    while entry.continued:
        (entry,) = entry.children
    lines = entry.step.lines() if entry.step and session.journal else ()
    return {
        "entry": entry,
        "page": position // limits.CONSOLE_PAGE_ENTRIES + 1,
        "fields": [
            (line, field) for line in lines for field in line.fp or () if line is entry.step or field != "input"
        ],
        "journal_seq": transcript.journal_seq(position),
    }


def changes_page(session: ShownSession, address: Address) -> dict[str, Any]:
    """`file` picks one by its number, and shows it whole."""
    try:
        changes = session.kept("changes", lambda: _changes(session))
    except RecorderdError as error:
        return {"files": None, "why": str(error)}
    size, file = limits.CONSOLE_PAGE_ENTRIES, address.number("file")
    pages = max(1, -(-len(changes["files"] or ()) // size))
    page = min(address.number("page") or 1, pages)
    first, size = ((page - 1) * size, size) if file is None else (file, 1)
    return changes | {"first": first, "size": size, "page": page, "pages": pages}


def _changes(session: ShownSession) -> dict[str, Any]:
    if not (journal := session.journal):
        return {"files": None, "why": ""}
    view, demands = session.view, session.settings.demands
    with SessionDiff(journal.path) as changed:
        files = changes_in(changed)
        binding = SnapshotBinding(view.generations_of(session.file), demands, view.storage, journal.keys)
        changed.warn_of_unseen(binding.without_snapshot(changed.calls))
        is_vouched = not session.failed and not binding.unvouched(changed.snapshots)
    proof = Proof.VOUCHED if is_vouched else Proof.RECORD_FAILS if session.failed else Proof.UNVOUCHED
    blocks = [
        Block("diff", file.label, file.lines, Proof.REDACTED if file.redacted and is_vouched else proof)
        for file in files
    ]
    return {"files": blocks, "warnings": changed.warnings, "is_vouched": is_vouched}


def evidence_page(session: ShownSession) -> dict[str, Any]:
    def read() -> RecordSection:
        verdict, view = session.verdict, session.view
        placement = Placement.of(session.file, view.storage) if verdict.boundary and verdict.boundary.files else None
        with closing(placement) if placement else nullcontext():
            return RecordSection(verdict, view.steps(session.file), session.row["steps"], {}, placement)

    return {"section": session.kept("evidence", read)}
