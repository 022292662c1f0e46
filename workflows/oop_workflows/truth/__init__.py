"""Ground truth in every format that we read, as one table, and its pairing with images."""

from oop_workflows.truth.label_formats import AngleConvention, Format, GeoImage, Geometry
from oop_workflows.truth.pairing import Pairing, pair, pair_some
from oop_workflows.truth.reading import read_truth, read_truth_subsets
from oop_workflows.truth.table import GroundTruth, Objects

__all__ = [
    "AngleConvention",
    "Format",
    "GeoImage",
    "Geometry",
    "GroundTruth",
    "Objects",
    "Pairing",
    "pair",
    "pair_some",
    "read_truth",
    "read_truth_subsets",
]
