"""What our servers and their clients share: HTTP, rate and connection limits, and logs."""
