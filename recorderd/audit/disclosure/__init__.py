"""Proving the values behind a record's fingerprints."""
