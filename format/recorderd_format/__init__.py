"""The record format, hive.agent-action/1. No I/O.

The hook imports `canonical`, `errors`, `fingerprint`, `limits`, `names`, `native` and `text`, so those stay free of
third-party and slow imports.
"""
