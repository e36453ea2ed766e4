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
SPOOL_EVENTS = 20_000
SPOOL_BYTES = 64 * MIB

# The daemon

# The witness

# Timestamps

# The checker
LINE_BYTES = 4 * MIB

# The journal
