"""Append, sync, replace, lock: the only code that knows what a crash leaves. The hook imports it."""
