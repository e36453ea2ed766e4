"""Forks: a folder that holds a run's harness and its conversation as of one model call, ready to go on from there."""
