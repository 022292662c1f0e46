"""The `paper` preset: He and Lau's method, with no neural network."""

from oop_kernels.paper.stages import PaperStages

__all__ = ["PaperStages"]
