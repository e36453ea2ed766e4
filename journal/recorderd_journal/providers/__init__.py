"""One codec for each model API."""
