"""Gets witness statements and timestamps for records' heads."""
