"""The words of a record: the format's, and those that recorderd adds under its own prefix."""

from recorderd_format.limits import NAME_CHARS

LINE_VERSION = "hive.agent-action/1"
STATEMENT_VERSION = "hive.agent-action-witness/1"
TIMESTAMP_VERSION = "hive.agent-action-timestamp/1"
PROOF_VERSION = "recorderd.timestamp-proof/1"
GENESIS = "0" * 64

RECORD_SUFFIX = ".jsonl"
STATEMENTS_SUFFIX = ".witness.jsonl"
TIMESTAMPS_SUFFIX = ".timestamps.jsonl"
# Not `.jsonl`: no session's record can have this name, and other checkers do not take the file for a record.
PROOFS_SUFFIX = ".proofs.ndjson"
COMPANION_SUFFIXES = (STATEMENTS_SUFFIX, TIMESTAMPS_SUFFIX, PROOFS_SUFFIX)

RECORDER_KEY = "RecorderKey"
ADMISSION = "Admission"
SEAL = "Seal"
SESSION_START = "SessionStart"
USER_PROMPT = "UserPromptSubmit"
PRE_TOOL_USE = "PreToolUse"
POST_TOOL_USE = "PostToolUse"
POST_TOOL_USE_FAILURE = "PostToolUseFailure"
STOP = "Stop"
SUBAGENT_STOP = "SubagentStop"
SESSION_END = "SessionEnd"
API_ERROR = "api_error"  # the hook's `reason` for a `SessionEnd` that follows one
ENTITLEMENT = "Entitlement"  # only the reference's recorder writes it, and its checker fails one that is out of place

# Ordinary events, sent by the journal's writer
JOURNAL_HEAD = "JournalHead"
JOURNAL_FORK = "JournalFork"
JOURNAL_SNAPSHOT = "JournalSnapshot"
JOURNAL_COMMIT = "JournalCommit"
TOKEN_USAGE = "TokenUsage"  # sent by the hook, with USAGE, where no JOURNAL_HEAD carries that
# What the hook sends once a session's end is recorded, and the CLOSED_BY with which the record is then closed again
AFTER_THE_END = {JOURNAL_HEAD: "journal", TOKEN_USAGE: "usage"}

# Only the daemon writes an event or a label that starts with this.
OWN_PREFIX = "recorderd."

LOST_EVENTS = "recorderd.Lost"  # with LOST
TORN_TAIL = "recorderd.TornTail"  # with TORN_FILE and TORN_BYTES
NOTHING_SENT = "recorderd.NothingSent"  # the only event of a sandbox that sent none

# Labels of line 0
MODE = "recorderd.mode"  # one of the three below
MODE_SERVICE = "service"  # the daemon ran under another user than its client
MODE_UNKNOWN = "unknown"  # on the boundary record of a sandbox that names no user
MODE_PLUGIN = "plugin"  # under the client's own user, or the client was root: it could read the keys
MODE_HTTP = "http"  # the client came over HTTP, so its user is unknown
UID = "recorderd.uid"
SANDBOX = "recorderd.sandbox"
SANDBOX_ID = "recorderd.sandbox_id"  # a name may be used again, an id never
EXPIRES_AT = "recorderd.expires_at"  # when the sandbox is closed at the latest
SUCCESSOR = "recorderd.successor"  # why the session's own id was not used: one of SUCCESSOR_REASONS
FOLLOWS = "recorderd.follows"  # the earlier record's session, count and head, where the owner is the same
FOLLOWS_COUNT = "recorderd.follows_count"
FOLLOWS_HEAD = "recorderd.follows_head"
ROOT = "recorderd.root"  # the folder that relative paths are under, where there is an admission
ATTESTERS = "recorderd.attesters"  # stands for the witnesses and authorities that the session's user chose
BAD_POLICY = "recorderd.bad_policy"  # the session's policy could not be read, so its admission allows nothing

SUCCESSOR_REASONS = {
    "root": "the earlier record has another project root",
    "keys": "the earlier record was signed with other keys",
    "admission": "the earlier record has another admission",
    "attesters": "the earlier record has other witnesses or timestamp authorities",
    "owner": "another user or sandbox has used this session id",
    "damaged": "the earlier record has a damaged line",
    "witness": "a witness knows another head of the earlier record",
    "moved": "the earlier record was moved out of the data folder",
    "boundary": "the session went on in another run or sandbox",
    "busy": "another daemon had the earlier record open",
}

# Labels of any line
DELIVERY_ID = "recorderd.id"
LATE = "recorderd.late"  # the event waited in the hook's spool
LATE_WHILE_UP = "recorderd.late_while_up"  # and the daemon was running when the hook first tried to send it
TRIED_MS = "recorderd.tried_ms"  # when that was, by the hook's word
VIA = "recorderd.via"  # how the hook that was first to report the event is registered
PARTIAL = "recorderd.partial"  # the hook could not describe all of it
MODEL = "recorderd.model"  # the runtime named a new model on an event other than SessionStart
USAGE = "recorderd.usage"  # the running totals of the runtime's transcript; docs/reference/record.md has the form
NOTHING_USED = "0"  # at a start
AT_LEAST = "+"  # after its first word, until the runtime's own totals have borne it out
CLOCK_BACK_MS = "recorderd.clock_back_ms"  # the clock is this far behind the line before
CLOSED_BY = "recorderd.closed_by"  # on a SessionEnd that no runtime sent; docs/reference/record.md has the values
LOST = "recorderd.lost"
TORN_FILE = "recorderd.torn_file"  # record, statements, timestamps or proofs
TORN_BYTES = "recorderd.torn_bytes"

# The boundary record; docs/reference/record.md says what each means
BOUNDARY_PREFIX = "boundary~of-"  # of its session id. No client's id, nor a successor's, starts so
BOUNDARY_TOOL_PREFIX = "boundary."
BOUNDARY_TOOLS = ("boundary.connect", "boundary.exec", "boundary.read", "boundary.write")
BOUNDARY = "recorderd.boundary"  # line 0 of a session: its boundary record's session id
UNOBSERVED = "recorderd.unobserved"  # line 0 of a session whose policy asks for a boundary record, and that has none
BOUNDARY_OF = "recorderd.boundary_of"  # line 0 of a boundary record: "run" or "sandbox"
BOUNDARY_SECTION = "recorderd.boundary_section"  # its Admission: the policy's section, as canonical JSON
SESSIONS_POLICY = "recorderd.sessions_policy"  # its Admission: the `policy_sha256` of its sessions
SESSION_OPENED = "recorderd.Session"  # with SESSION
SESSION = "recorderd.session"
SENSOR_STARTED = "recorderd.SensorStarted"  # with SENSOR and KINDS, and perhaps WATCH and PROXY
SENSOR_STOPPED = "recorderd.SensorStopped"  # with SENSOR and WATCH
DAEMON_STOPPED = "recorderd.DaemonStopped"
DAEMON_STARTED = "recorderd.DaemonStarted"
SENSOR = "recorderd.sensor"
KINDS = "recorderd.kinds"  # separated by spaces
WATCH = "recorderd.watch"
PROXY = "recorderd.proxy"
PID_NAMESPACE = "recorderd.pid_namespace"
BY = "recorderd.by"
AT_MS = "recorderd.at_ms"
AFTER_MS = "recorderd.after_ms"
PEERS = "recorderd.peers"
PROTECTED = "recorderd.protected"
UNSEEN = "recorderd.unseen"
PROGRAM = "recorderd.program"
COUNTED = "recorderd.counted"

# What the gateway puts there
MODELS = "models"  # among a sensor's KINDS
MODEL_CALL = "recorderd.ModelCall"  # with MODEL, PROVIDER and TOKENS, and perhaps RUNTIME, SESSION, UPSTREAM and FAILED
JOURNAL_RUN = "recorderd.journal_run"  # of a boundary record's `JournalHead`: whose journal it is
TOOL_ISSUED = "recorderd.ToolIssued"  # perhaps with RUNTIME and SESSION
TOOL_RETURNED = "recorderd.ToolReturned"  # with USE_ID and RESULT, and perhaps HOOK_NAME and HOOK_INPUTS
RUNTIME = "recorderd.runtime"
PROVIDER = "recorderd.provider"
UPSTREAM = "recorderd.upstream"
FAILED = "recorderd.failed"
USE_ID = "recorderd.use_id"
RESULT = "recorderd.result"
HOOK_NAME = "recorderd.hook_name"
HOOK_INPUTS = "recorderd.hook_inputs"  # fingerprints separated by spaces, and perhaps ANY_INPUT
ANY_INPUT = "any"
OWN_USE_ID = "gateway-"  # starts the id of a call to which the model gave none
TOKENS = {
    "input_tokens": "recorderd.input_tokens",
    "output_tokens": "recorderd.output_tokens",
    "cache_read_tokens": "recorderd.cache_read_tokens",
    "cache_write_tokens": "recorderd.cache_write_tokens",
}

# Reserved entries of `touched`, which count as outside for any checker. `**` cannot match a line feed, and `*`
# stops at a separator, so no usual pattern gets through; an admission with one that does is refused.
PARTIAL_PATH = "\n/" * 6 + "partial"
MALFORMED_NAME = "\n." * 6 + "malformed"  # stands for a host or dataset that is no well-formed identifier
EXCLUDED_PATH = "\n/" * 6 + "excluded:"  # then the path that a "!" pattern excludes
EXCLUDED_NAME = "\n." * 6 + "excluded:"  # then the host or dataset
EXCLUDED_TOOL = "\n/" * 6 + "tool excluded"  # among the paths
PROTECTED_PATH = "\n/" * 6 + "protected:"  # then a path that no list covers
UNSEEN_PATH = "\n/" * 6 + "unseen:"  # then why a sensor could not see

_EVENT_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.:-"
_ACTS = ("tool", "shell", "mcp", "runcommand", "readfile", "writefile")
_ABOUT_A_CALL = ("post", "after", "permission", "preskillshellcommand", "beforetoolselection")
_RESERVED_EVENTS = (RECORDER_KEY.lower(), ADMISSION.lower(), SEAL.lower(), ENTITLEMENT.lower())


def is_identifier(value: object) -> bool:
    """A name or id from a runtime: too short, and of too few words, to carry a prompt."""
    return isinstance(value, str) and 0 < len(value) <= NAME_CHARS and value.isprintable() and value.count(" ") <= 3


def event_word(event: str) -> str:
    """An event's name without what runtimes spell differently: `pre_tool_use` and `preToolUse` are one word."""
    return event.lower().replace("_", "").replace("-", "").replace(".", "").replace(":", "")


def is_call_by_another_name(event: str, has_tool: bool) -> bool:
    """Whether an event other than `PreToolUse` looks like a runtime's word for a tool call that is about to run."""
    word = event_word(event)
    if word.startswith(_ABOUT_A_CALL) or event == TOOL_ISSUED:
        return False
    acts = word.startswith(("pre", "before")) and word.removeprefix("pre").removeprefix("before").startswith(_ACTS)
    return has_tool or acts


def copy_barrier(event: object) -> str:
    """Two reports of `event` with this event between them are no copies: the session has been resumed."""
    return SESSION_START if event == SESSION_END else SESSION_END


def is_client_event(value: object) -> bool:
    """An event name that a client may send."""
    return (
        isinstance(value, str)
        and 0 < len(value) <= 64
        and not value.strip(_EVENT_CHARACTERS)
        and not value.lower().startswith(OWN_PREFIX)
        and value.lower() not in _RESERVED_EVENTS
    )


def listed_urls(text: str) -> tuple[str, ...]:
    """A comma-separated list, or `off`."""
    found = tuple(dict.fromkeys(url for part in text.split(",") if (url := part.strip())))
    return () if [url.lower() for url in found] == ["off"] else found
