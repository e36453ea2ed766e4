"""Keeps secrets out of a journal."""
