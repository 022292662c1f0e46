"""Datasets in, tables out: storage, sources and shards, decoding, the commit rule, executors and the job loop."""
