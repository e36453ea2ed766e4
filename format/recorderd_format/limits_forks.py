from recorderd_format.limits import *  # noqa: F403
from recorderd_format.limits import KIB, MIB

# What the run index keeps of a run's task, its output, and any other text. The rest is cut off.
INDEX_TASK_CHARS = 2000
INDEX_OUTPUT_CHARS = 4000
INDEX_TEXT_CHARS = 16 * KIB
# A friction row's summary, and a failure signature. The rest is cut off.
INDEX_SUMMARY_CHARS = 500
# How long a command waits for another that is updating the index. Then it gives up and says so.
INDEX_WAIT_SECONDS = 120
# One metric's metadata as JSON, and one imported file. Past either the whole batch is refused.
METRIC_METADATA_BYTES = 16 * KIB
METRIC_IMPORT_BYTES = 256 * MIB
# The files outside the manifest that a fork copies: each, and all together. Those past it are left out with a warning.
FORK_EXTRA_FILE_BYTES = 50 * MIB
FORK_EXTRA_TOTAL_BYTES = 1024 * MIB
# One request to a run's control socket. A larger one gets status 413.
CONTROL_REQUEST_BYTES = MIB
# The orders that wait for a run's next turn. One more is refused, with status 429 on the socket.
CONTROL_QUEUED_ORDERS = 1000
