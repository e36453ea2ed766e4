"""Sets up recording: hooks in each runtime's settings, a first policy, and the systemd service."""
