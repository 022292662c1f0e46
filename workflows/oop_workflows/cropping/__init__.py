"""Realigned crops of a run's proposals, or of labelled boxes, as image files or WebDataset tars."""

from oop_workflows.cropping.cropping import Cropped, crops

__all__ = ["Cropped", "crops"]
