"""Every limit, by the part that enforces it. docs/reference/limits.md says what happens past each."""

KIB = 1024
MIB = 1024 * KIB

# One message on the socket
MESSAGE_BYTES = 256 * KIB  # one message
SESSION_ID_CHARS = 8 * KIB  # a session id
NAME_CHARS = 256  # a tool's name, a call's id, any other identifier, and a label
PATH_CHARS = 4096  # a touched path, and a pattern
HOST_CHARS = 253  # a host or a dataset
TOUCHED_ENTRIES = 1024  # each list of what a call touches

# An admission
POLICY_BYTES = MIB  # a policy file
PATTERNS = 10_000  # patterns in each list
LABELS = 64  # labels of a policy or a sandbox

# The hook
HOOK_DEADLINE_SECONDS = 1.0  # waiting for stdin and the daemon
HOOK_JOURNAL_SECONDS = 3  # journaling one event, and a second more for each MiB of its values
HOOK_ORDER_SECONDS = 8  # waiting for an earlier hook that Claude Code has left in the background
BACKGROUND_ORDER_SECONDS = 0.8  # the same in the background, where a hook has 1.5 s to live once Claude Code exits
LAST_HOOK_ORDER_SECONDS = 0.5  # the same at a session's end
HOOK_UPGRADE_SECONDS = 15  # waiting for the hook's files, from when an upgrade removed them
PAYLOAD_BYTES = 256 * MIB  # one payload
PAYLOAD_NESTING = 1_000  # nesting in a payload
TOUCHED_BYTES = 176 * KIB  # all that one call touches
TOUCHED_STEPS = 200_000  # words, quotes and URLs in one call's commands
COMMAND_NESTING = 32  # shells within shells
COMMAND_SPELLINGS = 64  # spellings of a command, for the values of its variables
TRANSCRIPT_SECONDS = 0.25  # reading what is new in a transcript, at the end of a turn or session
TRANSCRIPT_CALLS = 50_000  # its model calls since the session was started or resumed
TRANSCRIPT_ROW_BYTES = 64 * MIB  # one of its rows
REMEMBERED_SESSIONS = 1024  # sessions whose project and open calls are kept
OPEN_CALLS = 256  # calls of a Gemini CLI session that await an outcome
SPOOL_BYTES = 16 * MIB  # the spool: about 30,000 usual events
SPOOL_ROUND = 5_000  # events delivered before the spool is rewritten
LOST_SESSIONS = 1_000  # sessions whose losses are counted apart
RESIDENT_EVENT_SECONDS = 60  # the resident hook's work on one event
RESIDENT_READ_SECONDS = 10  # a pause within a request to it
RESIDENT_HEAD_BYTES = 8 * KIB  # a request's first line and headers
RESIDENT_WORKERS = 32  # events that it reports at once
RESIDENT_CONNECTIONS = 256  # its idle connections, and those that wait for a worker
RESIDENT_RESTARTS = 20  # its restarts in one run

# The daemon
REMEMBERED_LINES = 4 * SPOOL_ROUND  # how far back in a record a repeat is recognised
REMEMBERED_IDS = 200_000  # delivery ids in memory
COPY_SECONDS = 15  # between the copies of an event that several hooks report
REFUSAL_LINES = 256  # lines that count one sender's refused events, at once
OPEN_RECORDS = 16_384  # open records, or fewer if descriptors are few
CONNECTIONS = 8_192  # connections in all, or fewer if descriptors are few
USER_CONNECTIONS = 2_048  # connections of one user
SANDBOX_CONNECTIONS = 128  # connections of one sandbox
HTTP_CONNECTIONS = 256  # connections on each HTTP port
UNANSWERED_MESSAGES = 256  # unanswered messages on one connection
BUFFERED_BYTES = 32 * MIB  # unread messages over all connections
UNWRITTEN_BYTES = 16 * MIB  # lines that wait for the disk
SCOPE_WORK = 150_000  # work of one call's scope check, in units of about a microsecond
LOW_DISK_BYTES = 256 * MIB  # free space that counts as low, or a quarter of a smaller disk
LIGHT_WRITER_BYTES = MIB  # what a client may write however low the disk is
WITNESS_WAIT_MS = 8_000  # `HIVE_WITNESS_WAIT_MS`; runtimes end a slower hook
AWAITED_RECORDS = 30_000  # records queued for witnesses and authorities
WATCH_BYTES = 4 * MIB  # what a watcher leaves unread
SANDBOX_RATE = 500  # a sandbox's messages a second, by default
KEPT_JOURNAL_FILES = 20_000  # files of a journal that is copied out of a sandbox's hook folder
KEPT_JOURNAL_DEPTH = 16  # its folders within folders
SANDBOX_BYTES = 1024 * MIB  # a sandbox's records, by default
SANDBOX_TTL_SECONDS = 3650 * 86400

# Observations
BATCH_OBSERVATIONS = 4096  # observations in one batch
BATCH_BYTES = MIB  # one batch
UNMATCHED_EVENTS = 16_384  # hooks' connections that no sensor has named yet, in one run or sandbox
SENSORS = 1024  # sensors of one boundary record, and watches that are under way
SECCOMP_PROFILE_BYTES = 1 * MIB  # the profile that `sandbox profile` starts from
CONTAINER_STATE_BYTES = 1 * MIB  # what an OCI runtime sends with a listener
OBSERVER_SPOOL_BYTES = 256 * MIB  # what the observer keeps while the daemon is away
OBSERVED_BYTES = 1024 * MIB  # observations in one boundary record, by default; those inside may take three quarters

# The gateway
GATEWAY_REQUEST_BYTES = 128 * MIB  # a request that is read, decompressed; a larger one is only relayed
GATEWAY_JSON_VALUES = 4_000_000  # commas and opening brackets in it
GATEWAY_ANSWER_BYTES = 128 * MIB  # an answer that is read, decompressed
GATEWAY_ROUTE_BACKLOG_BYTES = 256 * MIB  # one run's or sandbox's calls that are in flight or not yet written
GATEWAY_BACKLOG_BYTES = 1024 * MIB  # those of all together
GATEWAY_HEADER_BYTES = 64 * KIB  # a request's first line, and each header
GATEWAY_ID_CHARS = 200  # an id or a kind of error that is taken from a header or an answer
GATEWAY_AWAITED_CALLS = 4096  # issued tool calls whose results are looked for
GATEWAY_AWAITED_BYTES = 32 * MIB  # their inputs, where those are kept
GATEWAY_CONNECTIONS = 4096  # from clients
GATEWAY_CONNECT_SECONDS = 60  # connecting to an upstream
GATEWAY_JOURNALS = 64  # of one run or sandbox, whose conversations are held in memory
GATEWAY_JOURNAL_LOCK_SECONDS = 10  # the gateway's wait for its turn at a journal
GATEWAY_STOP_SECONDS = 20  # for answers in flight, when `gateway serve` is stopped
GATEWAY_CLOSE_SECONDS = 30  # writing what is left when a run or sandbox ends
REPLAY_OVERTAKING_SECONDS = 30  # a call that is to go live waits for those still to be served
REPLAY_STOP_SECONDS = 3  # for a replayed command to end, after a difference

# Every HTTP server
HTTP_REQUEST_SECONDS = 10.0  # a connection's first headers, and any request's body
HTTP_IDLE_SECONDS = 75.0  # from an answer to the end of the next request's headers

# The witness
WITNESS_REQUEST_BYTES = 4 * KIB  # a request's body
WITNESS_SUCCESSIONS_BYTES = 64 * KIB  # the body of a request with successions
WITNESS_SUCCESSION_BYTES = 16 * KIB  # one succession
WITNESS_RATE = 20_000  # requests a second from one address, by default
WITNESS_CONNECTIONS = 4096  # open connections
WITNESS_HANDSHAKE_SECONDS = 5.0  # a TLS handshake
WITNESS_OPEN_PAGES = 256  # pages of listings on their way out
WITNESS_WAITING = 10_000  # requests that wait for a commit
WITNESS_PAGE_ENTRIES = 2000  # entries in one page of a listing
WITNESS_SETTING_BYTES = 16 * MIB  # a file of keys, a seed or a token
WITNESS_DATABASE_SECONDS = 10.0  # a database connection, lock or query

# Asking a witness or an authority
VOUCHER_ANSWER_SECONDS = 15.0  # one request
VOUCHER_CONNECTIONS = 128  # connections to one party
VOUCHER_RETRY_AFTER_SECONDS = 600  # a `Retry-After`
STALLED_REQUESTS = 32  # requests to one party that were sent again, and may yet be answered
UNSTORED_ATTESTATIONS = 8192  # answers of one party that wait for the disk
WITNESS_REPLY_BYTES = 16 * KIB  # a statement or a key
WITNESS_PAGE_BYTES = 64 * MIB  # one page of a listing
WITNESS_LISTING_ENTRIES = 1_000_000  # entries in a whole listing
WITNESS_SUCCESSORS = 10_000  # keys that follow the pinned ones
WITNESS_LISTING_SECONDS = 600.0  # a whole listing

# Timestamps
TSA_REQUEST_BYTES = 4 * KIB  # a request to our authority
TSA_CONNECTIONS = 4096  # open connections to our authority
TSA_TOKEN_BYTES = 64 * KIB  # a whole response
TSA_BATCH_HEADS = 4096  # heads that share one token
TSA_CERTIFICATES = 16  # certificates in one token
TSA_ROOTS_BYTES = 16 * MIB  # a `--ca-file`

# The checker
LINE_BYTES = 4 * MIB  # one line of a record
LINE_NESTING = 64  # nesting in a line
SURVEY_BYTES = 64 * KIB  # how much of a file with another name is searched for a record's lines
SHOWN_PROBLEMS = 20  # missing records, and unread files, that are named in text
KEY_FILE_BYTES = 16 * MIB  # a key file with its successions
OPEN_CALL_BYTES = 8 * MIB  # calls that await an outcome at once
ENDED_CALLS = 1024  # calls between a failure and the `PostToolUse` that repeats it
TIMELINE_BYTES = 8 * MIB  # lines between a call and its outcome
LISTED = 5_000  # entries in each list of a verdict
USAGE_MODELS = 64  # models whose tokens are counted for one session
LISTED_CHARS = 8 * MIB  # touched names in a verdict's list of calls outside
UNPINNED_WITNESSES = 16  # unpinned witnesses of one record
WITNESS_SKEW_MS = 2000  # how long before its lines a statement may be dated
TOKEN_SKEW_MS = 1500  # how long before its lines a token may be dated
TOKEN_ROUNDING_MS = 1000  # added to the lag for a token, whose time may be in whole seconds
STRICT_LAG_SECONDS = 10  # from a line to its statement or token, under `--strict`
VALUE_BYTES = 256 * MIB  # a revealed value or a disclosure
REPORT_OBSERVATIONS = 10_000  # observations inside, and again outside, in a report of one session
REPORT_STEP_OBSERVATIONS = 50  # observations inside, under one step of a report
SHOWN_VALUE_CHARS = 4 * KIB  # one value in a timeline
TRANSCRIPT_DIFF_LINES = 1000  # of an edit's old and new text together, to be compared line by line
TRANSCRIPT_MARKDOWN_CHARS = 100_000  # of one text that is laid out as Markdown

# Packs and stores
PACK_MEMBERS = 250_000  # files in one pack
PACK_DIRECTORY_BYTES = 48 * MIB  # a pack's central directory
PACK_NAME_CHARS = 1024  # a member's name
PACK_NAME_PARTS = 32  # its folders, and itself
PACK_RATIO = 100  # what a pack unpacks to, over its size
PACK_SMALL_BYTES = 16 * MIB  # what any pack may unpack to
PACKED_RECORDS = 5_000  # that `archive` puts into one pack
PACKED_BYTES = 128 * MIB  # of their files, before compression
ARCHIVER_WAIT_SECONDS = 3600  # for another `archive` of the same data folder
ARCHIVED_IDS_DAYS = 30  # after a record's removal, in which a repeat of its events is recognised
STORE_REQUEST_BYTES = 4096 * MIB  # a pack that is sent in one request; S3 takes 5 GB
STORE_UPLOAD_SECONDS = 900  # for each 128 MiB of a request that sends a pack
STORE_RETRIES = 4  # of one request to a store
STORE_RETRY_SECONDS = 60  # after which a request is not tried again
CLUSTER_WAIT_SECONDS = 30  # for a scheduler to answer, and again for its first worker

# The index of records, and the feed
CONSOLE_PAGE_SESSIONS = 50  # sessions on a page of the console's list, and rows in a table of its charts
CONSOLE_PAGE_ENTRIES = 100  # entries on a page of its transcript
CONSOLE_QUICK_STEPS = 2000  # steps of a session that it reads whole before it shows any
CONSOLE_CHART_DAYS = 92  # days in one of its charts
CONSOLE_KEPT_VIEWS = 8  # transcripts, diffs and timelines that it keeps in memory
CONSOLE_CHECKED_BYTES = 128 * MIB  # of checked lines that it keeps in memory, for records that grow
CONSOLE_SCAN_SECONDS = 10  # between its looks at every file, while a page is open
RECORD_INDEXES = 32  # indexes in a user's cache
RECORD_INDEX_IDLE_DAYS = 30  # an index that is not used
RECORD_INDEX_WAIT_SECONDS = 10  # the wait for a command that holds the index and adds nothing to it
FEED_SWEEP_SECONDS = 60  # between two looks at every file
FEED_LIVE_RECORDS = 4096  # open records whose place the feed keeps in memory
FEED_REQUEST_BYTES = MIB  # the attributes in one request to a collector

# The journal
JOURNAL_LINE_BYTES = 1024 * MIB  # one line
JOURNAL_SNAPSHOT_BYTES = 256 * KIB  # file bodies inlined in a snapshot
JOURNAL_FIRST_LINE_BYTES = 16 * MIB  # the first line, as retention reads it
JOURNAL_NESTING = 256  # nesting in a value
API_NESTING = 200  # nesting in a value given to the Python API
JOURNAL_RULES_BYTES = MIB  # `rules.json`
JOURNAL_PATTERN_SECONDS = 0.3  # CPU time for each of the user's patterns and MiB of an event, and the least for all
JOURNAL_REPEATED_BYTES = 256 * KIB  # messages repeated in compactions, beyond the bytes appended
JOURNAL_SIDE_CONVERSATIONS = 64  # remembered beside the main one, so that only what is new to each is written
JOURNAL_LOCK_SECONDS = 0.5  # a hook's wait for its turn
JOURNAL_IDLE_DAYS = 7  # quiet of an unfinished journal that has no lock
JOURNAL_INLINE_BYTES = 16 * KIB  # a tool result shown whole to the model, by default
JOURNAL_NOTES = 256  # notes of a run
JOURNAL_NOTE_BYTES = MIB  # one note
JOURNAL_LESSONS = 3  # lessons that one run queues
JOURNAL_LESSON_CHARS = 4000  # one lesson

# Snapshots
SNAPSHOT_FILE_BYTES = 10 * MIB  # one file
SNAPSHOT_FILES = 200_000  # files that one snapshot adds or changes
SNAPSHOT_BYTES = 2048 * MIB  # their size
SNAPSHOT_WAIT_SECONDS = 3  # a hook's wait for one
SNAPSHOT_WORK_SECONDS = 300  # the work on one, which goes on after the hook
SNAPSHOT_COMMITS = 20  # commits noted for one call

# Forks and the run index
FORK_EXTRA_FILE_BYTES = 50 * MIB  # a file outside the manifest that a fork copies
FORK_EXTRA_TOTAL_BYTES = 1024 * MIB  # all such files
FORK_IGNORED_BYTES = 8192 * MIB  # the ignored and large files that a fork of a session copies
FORK_DIFFERENCES = 50  # listed for the first request of a forked session
CONTROL_REQUEST_BYTES = MIB  # a request to a run's control socket
CONTROL_QUEUED_ORDERS = 1000  # orders that wait for a run's next turn
INDEX_TASK_CHARS = 2000  # a run's task
INDEX_OUTPUT_CHARS = 4000  # a run's output
INDEX_TEXT_CHARS = 16 * KIB  # any other text
INDEX_SUMMARY_CHARS = 500  # a friction summary, and a failure signature
INDEX_WAIT_SECONDS = 120  # the wait for another command that updates the index
METRIC_METADATA_BYTES = 16 * KIB  # one metric's metadata
METRIC_IMPORT_BYTES = 256 * MIB  # one imported file
