"""Verdicts as sentences, HTML and CSV."""
