"""A project's files at each point where an agent may have changed them, kept in a git store beside the journal."""
