"""The gate BOUNDARY: a boundary record and its sessions are all there, and belong together."""

from collections.abc import Iterator, Sequence

from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import Failure, FailureKind, Gate
from recorderd.audit.verify.observed import RUN_CLOSERS, Observed
from recorderd.audit.verify.summary import Summary
from recorderd_format import names
from recorderd_format.admission import policy_sha256
from recorderd_format.boundary import with_runtime_lists
from recorderd_format.text import counted, some

_ASK = "Ask the owner for it, and keep it in this folder under its own name. `recorderd export` gathers all of them."
_LATER = "Check it again once the run or sandbox has ended. If it has, ask the owner for the whole boundary record."
_HOOKS = "Ask the owner why the hooks were silent, and for these calls' inputs from the journal."
_OBSERVE = "Only `recorderd run` and sandboxes are observed. Ask the owner how this one was started."


def gap(why: str, advice: str = _ASK) -> Failure:
    return Failure(Gate.BOUNDARY, FailureKind.GAP, why, advice=advice)


def contradiction(why: str) -> Failure:
    return Failure(Gate.BOUNDARY, FailureKind.CONTRADICTION, why)


def should_be_observed(session: Summary, demands: Demands) -> bool:
    """By the session's own word, or by the auditor's copy of its policy, which no owner can edit."""
    return names.UNOBSERVED in session.labels or _in_given_policy(session, demands)


def unobserved(session: Summary, demands: Demands) -> Iterator[Failure]:
    if demands.strict or _in_given_policy(session, demands):
        yield gap("the policy asks for a boundary record, and the session was not observed", _OBSERVE)


def whole(observed: Observed, parts: Sequence[Summary], demands: Demands) -> Iterator[Failure]:
    """Of the boundary record and its successors, whichever record was asked about."""
    if not parts:
        yield gap(f"the boundary record {observed.record} is missing")
        return
    if not observed.section:
        yield contradiction("the boundary record does not sign the lists of what went unrecorded")
    if any(_terms(part) != _terms(parts[0]) for part in parts):
        yield contradiction("the boundary record and its successor are under different policies")
    if parts[-1].closed and _closers(parts[-1])[-1:] == ["successor"]:
        yield gap(f"the boundary record {parts[-1].session} went on in a successor, which is missing")
    elif demands.require_end and not observed.closed:
        yield gap(f"the boundary record does not reach the end of its {observed.of}", _LATER)
    if absent := [session for session, here in observed.sessions.items() if not here]:
        yield gap(f"a session that the boundary record names is missing: {some(absent, len(absent))}")
    if demands.strict and observed.gateway:
        if (calls := observed.gateway.unreported).count:
            which = some([f"{call['tool']} {call['use_id']}" for call in calls.first[:8]], calls.count)
            yield gap(f"{counted(calls.count, 'call')} passed the gateway and ran unreported: {which}", _HOOKS)
    # The recorder marks an uncovered kind as outside when it closes the record, so one without that mark was edited.
    unmarked = observed.closed and not (observed.unseen["uncovered"] or observed.unseen["launcher"])
    if observed.uncovered and (demands.strict or demands.policies or unmarked):
        kinds = " and ".join(observed.uncovered)
        yield gap(f"the policy asks for {kinds} to be observed, and no sensor covered them", _OBSERVE)


def belongs(session: Summary, observed: Observed, first: Summary) -> Iterator[Failure]:
    """Of a session, and the boundary record that it names."""
    own, theirs = session.admission or {}, first.admission or {}
    lists = ("paths", "hosts") if own else ()  # a gateway's record has an Admission even where there is no policy
    expected = with_runtime_lists(own.get("scope") or {}, observed.section or {})
    if (theirs.get("labels") or {}).get(names.SESSIONS_POLICY) != own.get("policy_sha256") or any(
        sorted((theirs.get("scope") or {}).get(kind, ())) != sorted(expected.get(kind, ())) for kind in lists
    ):
        yield contradiction("the boundary record is under another policy than the session")
    if session.session not in observed.sessions:
        why = "the boundary record does not name this session: it is another run's, or was cut short"
        yield contradiction(why) if observed.closed else gap(why, _LATER)
    if not observed.closed and any(closer in RUN_CLOSERS for closer in _closers(session)):
        yield gap(f"the {observed.of} has ended, and its boundary record does not: it was cut short", _LATER)
    if observed.ended_ms is not None and session.last_call_ms > observed.ended_ms:
        why = "the boundary record was closed before the session's last call: it was cut short, or the clock went back"
        yield gap(why, "Ask the owner for the whole boundary record, and ask a witness how long it was.")


def _in_given_policy(session: Summary, demands: Demands) -> bool:
    signed = (session.admission or {}).get("policy_sha256")
    return any("boundary" in policy and policy_sha256(policy) == signed for policy in demands.policies)


def _terms(part: Summary) -> tuple[object, ...]:
    admission = part.admission or {}
    labels = admission.get("labels") or {}
    return admission.get("scope"), labels.get(names.SESSIONS_POLICY), labels.get(names.BOUNDARY_SECTION)


def _closers(summary: Summary) -> list[object]:
    return [closer for _, closer in summary.marks(names.CLOSED_BY).first]
