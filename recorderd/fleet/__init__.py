"""Records from many hosts: the archive, the index and the feed."""
