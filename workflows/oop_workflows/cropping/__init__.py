"""Realigned crops of a run's proposals, or of labelled boxes, as image files or WebDataset tars."""
