"""Observing a sandbox from outside: around its launcher, or through a container's seccomp listener."""
