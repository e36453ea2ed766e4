"""The `recorderd journal` commands."""
