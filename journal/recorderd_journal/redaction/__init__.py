"""Keeps secrets out of a journal."""


class Unfinished(Exception):
    """Redaction gave up, so the content must be left out. The message names the cause and quotes no content."""
