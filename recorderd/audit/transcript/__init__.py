"""A session as people read it: its steps joined with its journal, and what proves each piece."""
