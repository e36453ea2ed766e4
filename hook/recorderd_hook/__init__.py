"""The agent's side: describe an event without its content, and deliver the description.

A hook is a new process twice for every tool call, so imports are its main cost. This package uses the standard
library alone, and on its usual path none of `re`, `json`, `socket`, `typing`, `enum` or `collections`.
"""
