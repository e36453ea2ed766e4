"""RFC 3161 timestamps: a client, a token check and a small authority."""
