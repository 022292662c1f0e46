"""A run's proposals in the files that detection frameworks read."""
