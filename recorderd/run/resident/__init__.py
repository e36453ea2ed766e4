"""The resident hook: under `run`, it answers Claude Code's HTTP hooks, so that a tool call starts no process.

    supervisor ── dispatcher ── worker, worker, …

The supervisor holds the port, and restarts the dispatcher. That checks whose each connection is, and lends it to a
worker. A worker is a hook that stays: it reports one event at a time, so a slow one holds up no other.
"""
