"""The console: a local web app that only reads."""
