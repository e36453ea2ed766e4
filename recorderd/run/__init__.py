"""`recorderd run`: one command under a recorder of its own."""
