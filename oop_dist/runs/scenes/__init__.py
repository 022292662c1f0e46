"""Sharing the search of a large raster among all workers."""
