"""Checks one record."""
