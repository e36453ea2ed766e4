"""Append, sync, replace, lock: the only code that knows what a crash leaves.

Also what the hook and the daemon share: `paths`, `fingerprint_key` and `unix_socket`. The hook imports this package,
so it stays free of third-party and slow imports.
"""
