"""The witness: its server, its memory and its client."""
