"""Forks of a runtime's session: the project's files and the runtime's own conversation, as of one model call."""
