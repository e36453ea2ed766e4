"""A flight recorder for AI agents."""
