"""Make the proposals better on your data: fit a preset's few free numbers to labelled images."""

from oop_workflows.fitting.results import FitResult
from oop_workflows.fitting.steps import fit

__all__ = ["FitResult", "fit"]
