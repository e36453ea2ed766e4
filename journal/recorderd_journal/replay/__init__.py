"""Answers a command's model calls from a journal, for as long as it asks what was asked then."""
