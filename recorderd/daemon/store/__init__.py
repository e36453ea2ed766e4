"""Records on disk: finding, appending, syncing and recovering them."""
