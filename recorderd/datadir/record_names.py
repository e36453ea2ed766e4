"""From a runtime's session id to the `session` of a record, and from that to its file's name.

A derived session holds "~", and a client's id that holds one is itself replaced, so no client can claim a derived one.
"""

import re
from collections.abc import Mapping
from typing import Any

from recorderd.datadir.layout import is_record
from recorderd_format.canonical import canonical
from recorderd_format.names import BOUNDARY, BOUNDARY_OF, BOUNDARY_PREFIX, RECORD_SUFFIX, is_identifier
from recorderd_format.native import sha256

# Lower case alone, since a record may be copied to a file system that ignores case.
_PLAIN = re.compile(r"[a-z0-9][a-z0-9_.~-]{0,199}")


def _digest(value: object) -> str:
    return sha256(canonical(value)).hexdigest()[:32]


def record_session(session_id: str) -> str:
    return session_id if is_identifier(session_id) and "~" not in session_id else f"~{_digest(session_id)}"


def owners_session(session: str, owner: list[object]) -> str:
    """For an owner who finds `session` taken by another."""
    return f"{session}~o{_digest(owner)[:20]}"


def generation(session: str, number: int) -> str:
    return session if number == 1 else f"{session}~{number}"


def first_generation(session: str) -> str:
    return re.sub(r"(?<=.)~\d+$", "", session)


def generation_number(session: str) -> int:
    return int(session.removeprefix(first_generation(session))[1:10] or 1)


def base_session(session: str) -> str:
    """A record's session without what marks a successor."""
    kept = len(BOUNDARY_PREFIX) if session.startswith(BOUNDARY_PREFIX) else 1
    return session[:kept] + session[kept:].partition("~")[0]


def is_boundary(session: str, labels: Mapping[str, Any]) -> bool:
    """By line 0. Another recorder lets a client choose any session id, so the name alone is not enough."""
    return BOUNDARY_OF in labels and session.startswith(BOUNDARY_PREFIX)


def boundary_id(session: str, labels: Mapping[str, Any]) -> str | None:
    """The first boundary record of the run or sandbox that a record with this line 0 belongs to."""
    named = session if is_boundary(session, labels) else labels.get(BOUNDARY)
    return None if named is None else "~".join(str(named).split("~")[:2])


def file_name(session: str) -> str:
    if _PLAIN.fullmatch(session) and is_record(session + RECORD_SUFFIX):
        return session + RECORD_SUFFIX
    return f"_{name_hint(session)}_{_digest(session)}{RECORD_SUFFIX}"


def name_hint(session: str) -> str:
    """What a derived file name shows of its session."""
    return re.sub("[^a-z0-9]+", "-", session.lower()).strip("-")[:40]
