"""`recorderd demo`: the whole product at work on loopback, with a session captured from the real Claude Code."""
