"""Changing a run's model, stopping it or steering it while it is under way."""
