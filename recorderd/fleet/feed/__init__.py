"""Each line of every record, once it is written, for a log system or a tracing one. Start at `feed.py`."""
