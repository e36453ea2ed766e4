"""The index's tables. They are only a cache: a file of another `VERSION` is made again."""

import sqlite3

VERSION = 5

# In the order of the JSON. Where `runs` lacks one, `texts` has it: long values would slow every scan of `runs`.
RUN_COLUMNS = (
    "run_id, harness_name, harness_id, harness_key, harness_version_hash, status, turns, cost_usd, duration_seconds, "
    "started_at, finished_at, reason, trace_path, trace_pruned_at, parent_run_id, lineage_kind, forked_at_seq, "
    "model_path, off_spec_swap, task, output, requested_provider, requested_model, effective_provider, "
    "effective_model, execution_fingerprint, cost_source, input_tokens, output_tokens, cache_read_tokens, "
    "cache_write_tokens"
)

# What `run_rows` fills. Each table also has `run`, the `id` of the row in `runs`.
PARTS = {
    "texts": ("folded_prompts", "task", "output", "steps"),
    "verifications": ("seq", "verifier", "passed", "feedback", "signature"),
    "guardrails": ("seq", "guardrail", "kind", "reason", "hook"),
    "unpriced": ("to_price",),  # until a query first needs the run's cost
    "projects": ("project",),
    "playbooks": ("playbook", "entered"),
    "friction": (
        *("friction_id", "seq", "category", "phase", "attempt", "component"),
        *("fingerprint", "recovered", "timestamp", "summary"),
    ),
}
RUNS = (*(name for name in RUN_COLUMNS.split(", ") if name not in PARTS["texts"]), "model", "trace_dir")
METRICS = (
    *("idempotency_key", "run_id", "name", "value", "direction", "unit", "source", "scope", "metadata"),
    *("recorded_at", "harness_key"),
)

_STATEMENTS = (
    "CREATE TABLE journals (path BLOB PRIMARY KEY, size, changed, run_id) WITHOUT ROWID",
    "CREATE INDEX journals_by_run ON journals (run_id)",
    "CREATE TABLE listing (packed)",  # the same in one value, which is quicker to compare
    "CREATE TABLE ledgers (folder BLOB PRIMARY KEY, read_to, tail)",  # how far each index log has been read
    "CREATE TABLE pruned (run_id PRIMARY KEY, digest)",
    "CREATE TABLE far_forks (folder PRIMARY KEY, trace_dir)",
    f"CREATE TABLE runs (id INTEGER PRIMARY KEY, {', '.join(RUNS)}, UNIQUE (run_id))",
    "CREATE INDEX runs_by_harness ON runs (harness_key, harness_name, started_at)",
    "CREATE INDEX runs_by_parent ON runs (parent_run_id) WHERE parent_run_id IS NOT NULL",
    *(f"CREATE TABLE {table} (run INTEGER, {', '.join(columns)})" for table, columns in PARTS.items()),
    *(f"CREATE INDEX {table}_by_run ON {table} (run)" for table in PARTS),
    "CREATE INDEX friction_by_time ON friction (timestamp, seq)",
    f"CREATE TABLE metrics (id INTEGER PRIMARY KEY, {', '.join(METRICS)}, UNIQUE (idempotency_key))",
    f"PRAGMA user_version = {VERSION}",
)


def is_current(db: sqlite3.Connection) -> bool:
    return bool(db.execute("PRAGMA user_version").fetchone()[0] == VERSION)


def start_afresh(db: sqlite3.Connection) -> None:
    """Within the caller's transaction, so that readers see the old index until the new one is whole."""
    for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        db.execute('DROP TABLE "{}"'.format(table.replace('"', '""')))
    for statement in _STATEMENTS:
        db.execute(statement)
