"""Where snapshots meet their session's records: the lines that vouch for them, and the calls that they follow."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from recorderd.audit.disclosure.document import Disclosure
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.storage import Storage
from recorderd.audit.verify.timeline import Step
from recorderd.audit.verify.verdict import Verdict
from recorderd.audit.verify.verifier import verify_record
from recorderd_format import names
from recorderd_format.canonical import canonical
from recorderd_format.errors import BadData
from recorderd_format.fingerprint import fingerprint, value_key
from recorderd_journal.snapshots import events
from recorderd_journal.snapshots.history import Snapshot

FIELD = "event_fields"
VOUCHERS = (names.JOURNAL_SNAPSHOT, names.JOURNAL_COMMIT)


class RecordedLine(NamedTuple):
    record: str
    step: Step


class Voucher(NamedTuple):
    record: str
    disclosure: Disclosure
    key_is_shared: bool  # the disclosure's key is the fingerprint key itself


class SnapshotBinding:
    """Checks the records of one session. `keys` are its owner's fingerprint keys."""

    def __init__(self, records: Sequence[str], demands: Demands, storage: Storage, keys: Sequence[bytes]) -> None:
        self._keys = keys
        self.calls: dict[str, RecordedLine] = {}  # by id
        self._vouchers: dict[tuple[str, str], RecordedLine] = {}  # by event and fingerprint
        self.verdicts: dict[str, Verdict] = {
            record: verify_record(record, demands, storage, on_step=partial(self._note, record)) for record in records
        }

    def _note(self, record: str, step: Step) -> None:
        if step.is_tool and step.use_id:
            self.calls.setdefault(step.use_id, RecordedLine(record, step))
        elif step.event in VOUCHERS and (expected := step.fingerprints().get(FIELD)):
            self._vouchers[step.event, expected] = RecordedLine(record, step)

    def call_id(self, named: str) -> str:
        """From the id itself, or from the number of a line of the first record."""
        first = next(iter(self.verdicts))
        for call, (record, step) in self.calls.items():
            if named == call or (record == first and any(named == str(line.seq) for line in step.lines())):
                return call
        raise BadData(f"{named} is neither the line of a call in {first} nor its id; `recorderd show` lists them")

    def without_snapshot(self, journaled: Collection[str], only: str | None = None) -> int:
        """How many calls could write, and are not among those whose ids the journal's snapshots have."""
        steps = (step for call, (_, step) in self.calls.items() if call not in journaled and only in (None, call))
        return sum(events.is_due({"hook_event_name": step.event, "tool_name": step.tool}) for step in steps)

    def voucher(self, event: str, value: Mapping[str, Any]) -> Voucher | None:
        """The line that fingerprints `value`, in a record that passes its check."""
        text = canonical(value)
        for key in (key for owners in self._keys for key in (value_key(owners, text), owners)):
            if (line := self._vouchers.get((event, fingerprint(key, text)))) and self.verdicts[line.record].ok:
                session, step = self.verdicts[line.record].summary.session, line.step
                disclosure = Disclosure(session, step.seq, step.hash, FIELD, value, key)
                return Voucher(line.record, disclosure, key in self._keys)
        return None

    def unvouched(self, snapshots: Sequence[Snapshot]) -> list[Snapshot]:
        """Those whose tree no line vouches for."""
        stated = ((one.tree, events.tree_statement(msgspec.structs.asdict(one))) for one in snapshots if one.changed)
        trees = {tree for tree, value in stated if self.voucher(names.JOURNAL_SNAPSHOT, value)}
        return [one for one in snapshots if one.tree and one.tree not in trees]
