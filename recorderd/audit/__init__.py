"""The checker: `check_record(path, Demands(...))` gives a `Verdict`. To see how, start at `verify/verifier.py`."""

import os
from collections.abc import Iterator
from typing import Any

from recorderd.audit.packs.storage import PackStorage
from recorderd.audit.packs.stores import location
from recorderd.audit.render.sentences import with_remarks
from recorderd.audit.verify import reading
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.linked import LinkedVerifier
from recorderd.audit.verify.outages import Outage
from recorderd.audit.verify.pins import read_policy_file, recorder_key, witness_key
from recorderd.audit.verify.storage import Storage
from recorderd.audit.verify.verdict import Verdict
from recorderd_format.errors import BadData
from recorderd_format.lines import Line

__all__ = [
    "Demands",
    "Outage",
    "Verdict",
    "check_record",
    "check_records",
    "read_lines",
    "read_policy_file",
    "recorder_key",
    "witness_key",
]


def check_record(
    path: str | os.PathLike[str],
    demands: Demands = Demands(),  # noqa: B008
    *,
    storage: Storage | None = None,
    **options: Any,
) -> Verdict:
    """Checks it and its boundary record, with the remarks in words. `options` are `LinkedVerifier.verify`'s.

    `path` is a file, a URL in a store, or a pack's member: `PACK.zip/NAME.jsonl`.
    """
    name = location(os.fspath(path))
    return with_remarks(LinkedVerifier(demands, storage or PackStorage([name])).verify(name, **options), demands)


def check_records(*named: str | os.PathLike[str], demands: Demands = Demands()) -> Iterator[Verdict]:  # noqa: B008
    """The verdict on each record in these folders, packs or stores. It never forks.

    After the last it raises `BadData` if they hold something unread, lack a record, or contradict each other.
    """
    from recorderd.audit.collection.discovery import find_records
    from recorderd.audit.collection.totals import BriefVerdict, Totals
    from recorderd.audit.collection.verifier import check_one
    from recorderd.audit.render import overview, sentences

    totals = Totals.before_checking(find_records([os.fspath(name) for name in named], demands), demands)
    verifier = LinkedVerifier(demands, totals.survey.storage)
    for record in totals.survey.records:
        verdict = with_remarks(check_one(verifier, record, parallel=False), demands)
        totals.add(BriefVerdict.of(verdict))
        yield verdict
    forks = (sentences.forked(*fork) for fork in totals.forks.items())
    missing = (f"missing: {what}" for what in overview.missing(totals))
    if problems := [*missing, *overview.unread(totals), *forks, *totals.unanswered]:
        raise BadData("; ".join(problems))


def read_lines(path: str | os.PathLike[str]) -> Iterator[Line]:
    """A record's whole lines, parsed and not checked. Raises `BadData` at one that is no JSON object."""
    return reading.read_lines(location(os.fspath(path)), PackStorage())
