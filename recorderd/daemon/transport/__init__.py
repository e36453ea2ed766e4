"""Sockets and HTTP: how messages reach the daemon."""
