"""The `learned` preset: a small network makes the maps that the search climbs, and a smaller one ranks the boxes."""

from oop_kernels.learned.stages import LearnedStages

__all__ = ["LearnedStages"]
