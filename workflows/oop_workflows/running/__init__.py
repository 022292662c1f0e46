"""Searching a data set into Parquet tables, and reporting how far that has got."""
