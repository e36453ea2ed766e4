"""The events that keep a record or a runtime in order, and tell a reader nothing of what the agent did."""

from recorderd.audit.verify.timeline import Step
from recorderd_format import names

_EVENTS = frozenset(
    (
        *(
            names.RECORDER_KEY,
            names.ADMISSION,
            names.SEAL,
            names.JOURNAL_HEAD,
            names.JOURNAL_SNAPSHOT,
            names.TOKEN_USAGE,
        ),
        # Claude Code's
        *"CwdChanged FileChanged InstructionsLoaded MessageDisplay Notification PostToolBatch PreCompact".split(),
        *"PreModelSwitch Setup SubagentStart TeammateIdle UserPromptExpansion".split(),
        # Gemini CLI's. It sends `PreCompress` before each model call, whether it compresses or not.
        *"AfterModel BeforeModel BeforeToolSelection PreCompress".split(),
    )
)
_NOTICEABLE = (names.LOST, names.PARTIAL, names.TORN_FILE, names.CLOCK_BACK_MS, names.BAD_POLICY, names.LATE_WHILE_UP)


def is_housekeeping(step: Step) -> bool:
    """Never a line that says that something went wrong."""
    labels = step.labels or {}
    closed_again = step.event == names.SESSION_END and labels.get(names.CLOSED_BY) == "journal"
    return (step.event in _EVENTS or closed_again) and not any(label in labels for label in _NOTICEABLE)
