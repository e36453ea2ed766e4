"""Keeps the records of recorders apart in a handover, if they used the same session id."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence

from recorderd.audit.verify.reading import first_line
from recorderd.audit.verify.storage import Storage
from recorderd.datadir.record_names import base_session
from recorderd_format.signing import key_id


def folders_apart(groups: Sequence[Sequence[str]], storage: Storage) -> dict[str, str]:
    """The subfolder of each record: none, or one for each recorder. The records of a group stay together.

    A successor alone shares its session's id too: beside another recorder's record, it would seem to contradict it.
    """
    firsts = ((record, first_line(record, storage)) for group in groups for record in group)
    known = {record: (ascii(line.get("public_key")).strip("'"), str(line.get("session"))) for record, line in firsts}
    recorders = _Recorders()
    for group in groups:
        recorders.join(known[record][0] for record in group)
    resumed = defaultdict[tuple[str, str], list[tuple[str, str]]](list)
    for record, (key, session) in known.items():
        resumed[os.path.dirname(record), base_session(session)].append((key, session))
    for records in resumed.values():
        if len({session for _, session in records}) == len(records):  # one session that went on under a new key
            recorders.join(key for key, _ in records)
    ids = {(recorders.of(key), base_session(session)) for key, session in known.values()}
    shared = len({session for _, session in ids}) < len(ids)
    return {record: key_id(recorders.of(key)) if shared else "" for record, (key, _) in known.items()}


class _Recorders:
    """Sets of keys that belong to one recorder, each known by its least key."""

    def __init__(self) -> None:
        self._above: dict[str, str] = {}

    def of(self, key: str) -> str:
        while key in self._above:
            key = self._above[key]
        return key

    def join(self, keys: Iterable[str]) -> None:
        least, *others = sorted(set(map(self.of, keys)))
        self._above |= dict.fromkeys(others, least)
