"""Every limit on input, by the part that enforces it. docs/limits.md has the same table."""

KIB = 1024
MIB = 1024 * KIB

# One message on the socket
MESSAGE_BYTES = 256 * KIB
SESSION_ID_CHARS = 8 * KIB
NAME_CHARS = 256  # tool names, call ids and the runtime's other identifiers
PATH_CHARS = 4096
HOST_CHARS = 253
TOUCHED_ENTRIES = 1024  # in each list

# An admission
POLICY_BYTES = MIB
PATTERNS = 10_000  # in each list
LABELS = 64

# The hook
HOOK_DEADLINE_SECONDS = 1.0
PAYLOAD_BYTES = 256 * MIB
PAYLOAD_NESTING = 20_000
SPOOL_BYTES = 16 * MIB  # about 30,000 usual events; more are counted as lost
SPOOL_ROUND = 5_000  # events delivered before the spool is rewritten without them
LOST_SESSIONS = 1_000  # sessions whose losses are counted apart; the rest count in the next record

# The daemon
REMEMBERED_LINES = 4 * SPOOL_ROUND  # how far back in a record a repeated event is recognised
REMEMBERED_IDS = 200_000  # held in memory over all records; the rest are read again when needed
OPEN_RECORDS = 16_384  # the one idle longest is closed, and opened again when needed
CONNECTIONS = 8_192  # past this or either of the next two, the one idle longest of the greediest client is closed
USER_CONNECTIONS = 2_048
SANDBOX_CONNECTIONS = 128
HTTP_CONNECTIONS = 256  # on each HTTP port; the oldest is closed
UNANSWERED_MESSAGES = 256  # on one connection; reading pauses
BUFFERED_BYTES = 32 * MIB  # unfinished messages over all connections; the largest is closed
UNWRITTEN_BYTES = 16 * MIB  # lines that wait for the disk; reading pauses
WITNESS_WAIT_MS = 8_000  # below the 10 s that runtimes give a hook
AWAITED_RECORDS = 30_000  # records queued for witnesses and authorities; the rest wait on disk
WATCH_BYTES = 4 * MIB  # unread by a watcher, which is then told and disconnected
SANDBOX_RATE = 500  # messages a second, by default; reading pauses
SANDBOX_BYTES = 1024 * MIB  # of records, by default; more events are counted as lost

# The witness

# Timestamps

# The checker
LINE_BYTES = 4 * MIB

# The journal
