"""One codec for each model API, and the clients that `Journal.wrap` takes. No module here imports an SDK."""
