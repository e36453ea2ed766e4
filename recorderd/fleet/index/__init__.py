"""A cache of verdicts and steps that updates itself. Start at `index.py`."""
