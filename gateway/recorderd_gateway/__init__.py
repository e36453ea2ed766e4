"""The relay of model calls. It sees content, and holds no signing key."""
