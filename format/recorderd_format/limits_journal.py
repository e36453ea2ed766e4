from recorderd_format.limits import *  # noqa: F403
from recorderd_format.limits import KIB, MIB

# One line of a journal. A reader calls a longer line unreadable.
JOURNAL_LINE_BYTES = 1024 * MIB
# The file bodies inlined in one snapshot. Files past it are listed under `skipped`.
JOURNAL_SNAPSHOT_BYTES = 256 * KIB
# The first line, as retention reads it. A file with a longer one is not taken for a journal.
JOURNAL_FIRST_LINE_BYTES = 16 * MIB
# The nesting of a value in a journal. What lies deeper is written as redacted.
JOURNAL_NESTING = 256
# The nesting of a value given to the Python API. What lies deeper is recorded as {"$omitted": "nesting"}.
API_NESTING = 200
# `rules.json`. A larger one is refused.
JOURNAL_RULES_BYTES = MIB
# Messages that a journal repeats in compactions, beyond the bytes it has appended. Past it, it rewinds instead.
JOURNAL_REPEATED_BYTES = 256 * KIB
# How long a hook waits for another's turn at the journal. Past it, the event is missing from the journal.
JOURNAL_LOCK_SECONDS = 0.5
# How long an unfinished journal without a lock counts as still being written. Past it, retention may delete it.
JOURNAL_IDLE_DAYS = 7
# A tool result that the model is shown whole, unless the harness says otherwise. A larger one is spilled.
JOURNAL_INLINE_BYTES = 16 * KIB
# The notes that a run holds, and the size of one. Past either, the note is refused.
JOURNAL_NOTES = 256
JOURNAL_NOTE_BYTES = MIB
# The lessons that one run queues, and the size of one. Past the first the outcome is `cap_reached`, else `refused`.
JOURNAL_LESSONS = 3
JOURNAL_LESSON_CHARS = 4000
