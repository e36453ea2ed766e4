"""Many records at once: finding, checking, listing and handing them over."""
