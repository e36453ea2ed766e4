"""From a client's message to a line of its record."""
