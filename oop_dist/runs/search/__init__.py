"""The tasks that search shards."""
