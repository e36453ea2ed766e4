"""The daemon: the only writer of records."""
