"""The data folder: its layout, its signing keys and its records' names."""
