"""Records in ZIP files and in object stores, read by ranges and never unpacked."""
