from recorderd_format.limits import *  # noqa: F403
from recorderd_format.limits import KIB, MIB

# One line of a journal. A reader calls a longer line unreadable.
JOURNAL_LINE_BYTES = 1024 * MIB
# The file bodies inlined in one snapshot. Files past it are listed under `skipped`.
JOURNAL_SNAPSHOT_BYTES = 256 * KIB
# The first line, as retention reads it. A file with a longer one is not taken for a journal.
JOURNAL_FIRST_LINE_BYTES = 16 * MIB
