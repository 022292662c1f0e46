"""A reader for each label format. Each fills a `TruthBuilder`."""
