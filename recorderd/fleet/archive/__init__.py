"""Packs complete records into an archive, and removes them from the data folder once the pack has been read back."""
