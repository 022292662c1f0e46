"""One ranked list from the views of a zoomed image."""

from collections.abc import Sequence

import numpy as np

from oop_kernels.geometry import mean_sides
from oop_kernels.proposals import Proposals
from oop_kernels.views import ViewPlan


def merge_levels(plans: Sequence[ViewPlan], parts: Sequence[Proposals]) -> Proposals:
    """Every view's candidates, with scores that can be compared across levels."""
    merged = Proposals.concatenate(parts)
    zoom, level = np.repeat([(plan.zoom, plan.level) for plan in plans], list(map(len, parts)), axis=0).T
    weights = np.where(level > 0, np.interp(mean_sides(merged.boxes) * zoom, (64, 160), (1, 0.3)), 1)
    return Proposals(merged.boxes, merged.upright, merged.scores * weights)
