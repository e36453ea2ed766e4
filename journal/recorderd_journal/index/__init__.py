"""The run index: SQLite tables derived from the journals. `queries.RunIndex` is the way in."""
