"""A verdict in sentences, which the terminal, the report and `--json` share. They hold an agent's text unescaped."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from recorderd.audit.render import boundary_sentences, gateway_sentences
from recorderd.audit.verify.coverage import Cover
from recorderd.audit.verify.demands import Demands
from recorderd.audit.verify.failure import FailureKind
from recorderd.audit.verify.summary import CappedList, Summary, label_text
from recorderd.audit.verify.timeline import OUTCOMES, Step
from recorderd.audit.verify.verdict import Verdict
from recorderd_format import names
from recorderd_format.exclusions import excluded_name
from recorderd_format.text import counted, some

MODES = {
    names.MODE_SERVICE: "The recorder ran under another user than the agent, who could not reach its keys.",
    names.MODE_PLUGIN: "The recorder ran under the agent's own user, or the agent was root: it could read the keys.",
    names.MODE_HTTP: "Events came over HTTP, so the agent's user is unknown.",
}
CLOSERS = {
    "run": "when the command ended",
    "sandbox": "when the sandbox was closed",
    "shutdown": "as it shut down",
    "idle": "after a time without events",
    "successor": "before it went on in a successor",
    "stragglers": "after events that followed the end",
    "journal": "after the journal's last head",
    "usage": "after the last count of tokens",
}
KINDS = {
    FailureKind.CONTRADICTION: "the record was changed, or is not the one expected",
    FailureKind.UNREADABLE: "this is no readable record",
    FailureKind.UNSUPPORTED: "this form of record is not supported",
    FailureKind.CLOCK: "the clocks disagree",
    FailureKind.GAP: "there is a gap in the evidence",
}
WITHOUT_CALL = "without a call, and so without a scope check"
UNCHECKED = "under an unknown event name, and so without a scope check"
LATE_WHILE_UP = "held back although the recorder was running: others may have been removed from the spool"
INPUT_CHANGED = "changed between the call and its outcome"
UNPINNED_WITNESSES = "Who the witnesses are: none was pinned (--witness-key), so the owner may have made them."
AFTER_A_FORK = "Rely on neither until you know which one the witness saw: keep both, and check each with --ask-witness."
NO_OUTCOME = (
    "The runtime announced the call and reported no end. It may have been denied or cancelled, or may still be "
    "running; Codex CLI reports none for a failed patch. It does not show that the call did not run."
)
SHELL_CALLS = "The files and hosts that shell calls touched beyond those they spell out: only a call's input is read."
_RESERVED = {
    names.PARTIAL_PATH: "(call recorded in part)",
    names.MALFORMED_NAME: "(malformed name)",
    names.EXCLUDED_TOOL: "(tool excluded by the policy)",
}


def at_least(lost: int) -> str:
    """Goes before a count of calls: any lost event may have been a call, and outside."""
    return "at least " if lost else ""


def headline(verdict: Verdict) -> str:
    if verdict.kind:
        return f"FAILED: {KINDS[verdict.kind]}"
    outside, observed = outside_counts(verdict.calls[1], verdict.observed_outside, verdict.unreported), verdict.boundary
    intact = "INTACT"
    if lacks := shortcomings(verdict):
        intact += " but " + " and ".join(lacks).upper()
    elif observed and not observed.closed:
        intact += " SO FAR"
    if lost := verdict.summary.lost:
        beyond = f", and at least {outside} outside the admission" if outside else ""
        return f"{intact}, with {counted(lost, 'event')} lost{beyond}"
    if outside:
        return f"{intact}, with {outside} outside the admission"
    unchecked = verdict.summary.unchecked.count
    return f"{intact}, with {counted(unchecked, 'call')} that could not be checked" if unchecked else intact


def shortcomings(verdict: Verdict) -> list[str]:
    """Why an intact record may not tell all that happened."""
    found, observed = ["incomplete"] if verdict.summary.lost else [], verdict.boundary
    if not verdict.summary.closed:
        found.append("not closed")
    if verdict.unobserved or (observed and observed.uncovered):
        found.append("not observed" + " in full" * bool(observed and observed.covered))
    return found


def outside_counts(calls: int, observations: int, unreported: int) -> str:
    """Such as "1 call and 2 observations", and empty if there is none."""
    counts = (calls, "call"), (unreported, "unreported call"), (observations, "observation")
    return " and ".join(counted(n, noun) for n, noun in counts if n)


def touched_name(name: str) -> str:
    excluded = excluded_name(name)
    return _RESERVED.get(name, name) if excluded is None else f"{excluded} (excluded by the policy)".lstrip()


def inside_names(step: Step) -> list[str]:
    """What a call touched, less what `outside_words` names."""
    found = []
    for kind, entries in (step.touched or {}).items():
        beyond = step.outside.get(kind) if step.outside else None
        named = {*beyond, *map(excluded_name, beyond)} if isinstance(beyond, list) else ()
        found += [touched_name(name) for name in entries if name not in named]
    return found


def outside_words(outside: Mapping[str, Any]) -> list[str]:
    words = ["tool not admitted"] if outside.get("tool") else []
    for kind, entries in outside.items():
        if isinstance(entries, list):
            words += [
                _RESERVED.get(entry)
                or boundary_sentences.reserved(entry)
                or f"{kind.removesuffix('s')} {touched_name(entry)}"
                for entry in entries
            ]
    return words


def label_words(labels: Mapping[str, Any]) -> Iterator[str]:
    return (f"{name}={label_text(value)}" for name, value in labels.items())


def duration(ms: float) -> str:
    if ms < 1000:
        return f"{ms:.0f} ms"
    for unit, size, below in (("s", 1000, 120), ("min", 60_000, 120), ("h", 3_600_000, 48)):
        if ms < size * below:
            return f"{ms / size:.1f} {unit}"
    return f"{ms / 86_400_000:,.1f} days"


def missing(session: Mapping[str, Any]) -> str:
    if "file" in session:
        return f"{session['file']}, though its statements or timestamps are here"
    span = f"from {session['first_at']} to {session['last_at']}"
    which = f"key {session['recorder_key']}, session_fp {session['session_fp']}"
    return f"a session of {counted(session['count'], 'line')} that a witness saw {span} ({which})"


def forked(files: tuple[str, str], line: int | None) -> str:
    where = "" if line is None else f" from line {line:,} on"
    return f"{files[0]} and {files[1]} tell one session in two ways{where}, so one of them was rewritten or cut short"


def marks(step: Step) -> list[str]:
    """What is worth a reader's notice in a step, apart from what fell outside."""
    found = ["input changed"] if step.input_changed else []
    if step.event in OUTCOMES:
        found.append("no call" if step.answers is None else f"outcome of line {step.answers}")
    for line in step.lines():
        if line.labels:
            found += [say(line.labels[name]) for name, say in _MARKS.items() if name in line.labels]
    return found


_MARKS: dict[str, Callable[[object], str]] = {
    names.LATE: lambda _: "late",
    names.LATE_WHILE_UP: lambda _: "the recorder was running",
    names.PARTIAL: lambda _: "partial",
    names.LOST: lambda count: f"{count} lost",
    names.TORN_FILE: lambda file: f"torn tail of the {file} file set aside",
    names.CLOCK_BACK_MS: lambda ms: f"clock stepped back {ms} ms",
    names.CLOSED_BY: lambda closer: f"closed by the recorder {CLOSERS.get(str(closer), closer)}",
    names.BAD_POLICY: lambda _: "policy unreadable",
}
_SETTINGS_CHANGED = (
    "The runtime's settings or skills were edited while it ran. They can add hooks or turn them off, "
    "so later calls may be missing, unless a gateway or an observer watched."
)
_EVENTS = {
    names.RECORDER_KEY: "Record opened",
    names.ADMISSION: "Admission signed",
    names.SESSION_START: "Session started",
    names.USER_PROMPT: "Prompt",
    names.STOP: "Turn ended",
    names.SUBAGENT_STOP: "Subagent ended",
    names.SEAL: "Sealed",
    names.LOST_EVENTS: "Events lost",
    names.TORN_TAIL: "Crash",
    names.NOTHING_SENT: "The sandbox sent nothing",
    names.SESSION_OPENED: "A session began",
    names.DAEMON_STOPPED: "The recorder stopped",
    names.DAEMON_STARTED: "The recorder started again",
    names.SENSOR_STARTED: "A sensor started",
    names.SENSOR_STOPPED: "A sensor stopped",
    names.JOURNAL_COMMIT: "Commit made",
    names.JOURNAL_FORK: "Forked from another session",
    "ConfigChange": "Settings changed",
    "PermissionRequest": "Permission asked for",
    "PermissionDenied": "Permission denied",
    "PostCompact": "Conversation compacted",
    "PostModelSwitch": "Model changed",
    "StopFailure": "The turn ended with an API error",
    "Interrupt": "Interrupted",
}


def title(step: Step) -> str:
    """A call's tool, or the event in plain words."""
    if step.is_tool:
        return step.tool or "(no tool name)"
    if said := gateway_sentences.title(step):
        return said
    if step.event == names.SESSION_END:
        return "Session ended" if step.labels and names.CLOSED_BY in step.labels else "Session ended by the runtime"
    return _EVENTS.get(step.event, step.event)


def meaning(step: Step) -> str:
    """Of an event whose title does not say why it matters."""
    return _SETTINGS_CHANGED if step.event == "ConfigChange" else ""


def _at(listed: CappedList[Any]) -> str:
    lines = [str(item["seq"] if isinstance(item, dict) else item[0]) for item in listed.first[:8]]
    return f"line{'s' * (listed.count > 1)} {some(lines, listed.count)}"


def with_remarks(verdict: Verdict, demands: Demands) -> Verdict:
    """Fills in the verdict's `notes` and `not_checked`."""
    verdict.notes, verdict.not_checked = list(_notes(verdict)), list(_not_checked(verdict, demands))
    return verdict


def _notes(verdict: Verdict) -> Iterator[str]:
    summary = verdict.summary
    if verdict.unfinished_bytes:
        size = counted(verdict.unfinished_bytes, "byte")
        yield f"The record is still being written, or was cut off: checked up to its last whole line; {size} follow."
    elif summary.last and not summary.closed:
        yield "The session is not closed: the record does not end with a SessionEnd and a Seal."
    yield from _origin(summary)
    yield from boundary_sentences.notes(verdict)
    if summary.lost:
        yield f"{counted(summary.lost, 'event')} lost, so calls may be missing ({_at(summary.marks(names.LOST))})."
    for listed, noun, what in (
        (summary.marks(names.PARTIAL), "event", "recorded only in part"),
        (summary.marks(names.LATE), "event", "delivered late, and dated at delivery"),
        (summary.marks(names.LATE_WHILE_UP), "event", LATE_WHILE_UP),
        (summary.unchecked, "call", UNCHECKED),
        (summary.marks(names.TORN_FILE), "torn tail", "set aside after a crash"),
        (summary.marks(names.CLOCK_BACK_MS), "step", "back of the recorder's clock"),
        (summary.without_call, "outcome", WITHOUT_CALL),
        (summary.input_changed, "input", INPUT_CHANGED),
    ):
        if listed.count:
            yield f"{counted(listed.count, noun)} {what} ({_at(listed)})."
    if batched := verdict.timestamps.batched:
        yield f"{counted(batched, 'timestamp')} shared with other records through a proof, which only recorderd reads."
    for seq, closer in summary.marks(names.CLOSED_BY).first[-3:]:
        yield f"The recorder closed the session {CLOSERS.get(str(closer), closer)} (line {seq})."


def _origin(summary: Summary) -> Iterator[str]:
    labels = summary.labels
    if summary.last:
        yield MODES.get(str(labels.get(names.MODE)), "The record does not say whether the agent could read the keys.")
    if reason := labels.get(names.SUCCESSOR):
        part = f"{labels[names.FOLLOWS_COUNT]} lines of " if names.FOLLOWS_COUNT in labels else ""
        earlier = f" It follows {part}{labels.get(names.FOLLOWS)}."
        why = names.SUCCESSOR_REASONS.get(str(reason), reason)
        yield f"This is a successor record: {why}.{earlier if names.FOLLOWS in labels else ''}"
    if names.ROOT in labels:
        yield f"The project's root is {labels[names.ROOT]}: relative paths are under it."
    if names.BAD_POLICY in labels:
        yield "The session's policy could not be read, so its admission allows nothing."
    if summary.nothing_sent:
        yield "The sandbox sent no event at all: its hook may never have run."


def _not_checked(verdict: Verdict, demands: Demands) -> Iterator[str]:
    summary, witnesses, timestamps = verdict.summary, verdict.witnesses, verdict.timestamps
    if not summary.last:
        return
    if not demands.keys:
        yield "Whose record this is: no key was pinned (--key), and anyone can make one."
    if summary.follows:
        yield f"The record that this one follows, {summary.follows[0]}: that takes checking the two together."
    if not witnesses.counted:
        yield "Whether the key's holder rewrote the record: no witness's statement was counted."
    else:
        yield from _not_witnessed(verdict, demands)
    for evidence, verb in ((witnesses, "witnessed"), (timestamps, "stamped")):
        if evidence.excused:
            lines = some([str(run) for run in evidence.excused[:8]], len(evidence.excused))
            outages = " and the ".join(map(str, evidence.outages))
            yield f"When, within the accepted {outages}, these were written: {lines}, {verb} late."
    if timestamps.counted and timestamps.lines_covered < verdict.entries:
        yield f"When the lines from {timestamps.lines_covered} on were written: no timestamp covers them."
    for key, count in witnesses.uncounted.most_common(3):
        whose = "a recorder's own key" if key == summary.public_key else f"the unpinned witness {key}"
        yield f"{counted(count, 'statement')} of {whose}: sound, and not counted."
    for signer, count in timestamps.uncounted.most_common(3):
        yield f"{counted(count, 'token')} of {signer}: not counted, since its root is not trusted (--ca-file)."
    for evidence, noun in ((witnesses, "statement"), (timestamps, "token")):
        if evidence.early:
            early = f"dated up to {duration(evidence.early_ms)} before the lines that they cover"
            yield f"{counted(evidence.early, noun)} {early}: not counted."
    if not verdict.remembered:
        how = "no witness that was asked remembers its end" if demands.ask_witness else "that takes --ask-witness"
        silence = f"The longest silence is {duration(summary.silence_ms)}, after line {summary.silence_after}."
        yield f"Whether the record was cut short and closed again: {how}. {silence}"
    if verdict.boundary and verdict.boundary.gateway:
        yield from gateway_sentences.not_checked(verdict.boundary.gateway)
    if not summary.admission:
        yield "What the calls touched: the record has no admission."
    else:
        if demands.admission is None:
            yield "Whether the admission is the policy that you expect (--admission)."
        yield from boundary_sentences.not_checked(verdict, verdict.boundary) if verdict.boundary else [SHELL_CALLS]


def _not_witnessed(verdict: Verdict, demands: Demands) -> Iterator[str]:
    witnesses, needed = verdict.witnesses, demands.witnesses_needed
    if not demands.witness_keys:
        yield UNPINNED_WITNESSES
    if witnesses.lines_covered < verdict.entries:
        yield f"Whether the lines from {witnesses.lines_covered} on were rewritten: no witness saw them."
    for shortfall in witnesses.shortfalls[-1:]:
        if shortfall.cover is Cover.NONE and shortfall.first < witnesses.lines_covered and not demands.full_coverage:
            yield f"Whether {needed} witnesses agree on the lines from {shortfall.first} on: fewer saw them."
    if demands.max_lag is None:
        yield "How soon the lines were witnessed (--max-lag): a record that was rebuilt and witnessed again would pass."
    elif not verdict.summary.by_recorderd:
        yield "How soon lines other than the first, calls and seals were witnessed: line 0 does not name recorderd."
