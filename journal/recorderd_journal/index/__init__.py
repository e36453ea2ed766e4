"""The run index: SQLite tables derived from the journals. `index.queries.RunIndex` is the way in.

Retention imports this package from a hook, so what it names here needs the standard library alone.
"""

from recorderd_journal.index.index_log import mark_pruned, pruned_at

__all__ = ["mark_pruned", "pruned_at"]
