"""The command line. It parses and prints; it decides nothing."""
