"""Checking and reading records."""
