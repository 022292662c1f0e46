"""The working scale: as large as the labelled objects' sizes call for, and no larger than pays."""

from dataclasses import replace
from functools import partial

import numpy as np

from oop_kernels.settings import MAX_WORKING_SIDE, Settings
from oop_workflows.fitting import measures
from oop_workflows.fitting.examples import Examples
from oop_workflows.fitting.passes import Passes
from oop_workflows.fitting.results import mean_ar
from oop_workflows.truth import Geometry

_LADDER = (1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
# Objects are found well from this side in working pixels, so enlarging the median one past it only costs time.
_AMPLE_SIDE = 64
# Each step about doubles the cost of a run, so it must raise mean AR by this factor.
_WORTHWHILE = 1.05
_TRIAL_IMAGES = 40


def choose_scale(passes: Passes, training: Examples, settings: Settings, form: Geometry) -> float:
    """The objects' sizes set how far up the ladder to look, and recall on a few training images picks the step."""
    labelled = np.flatnonzero(training.truth.counts)
    trial = training.select(labelled[np.linspace(0, len(labelled) - 1, min(len(labelled), _TRIAL_IMAGES), dtype=int)])
    sides = passes.add_up(measures.object_sides, trial, settings, "Measuring objects").get("sides", [_AMPLE_SIDE])
    steps = [
        scale
        for scale, below in zip(_LADDER[1:], _LADDER, strict=False)
        if below * np.median(sides) < _AMPLE_SIDE and scale * (settings.tile or 0) <= MAX_WORKING_SIDE
    ]
    if not steps:
        return 1.0
    chosen, to_beat = 1.0, -1.0
    for scale in (1.0, *steps):
        measure, scaled = partial(measures.recall, form), replace(settings, scale=scale)
        found = mean_ar(passes.add_up(measure, trial, scaled, f"Trying scale {scale:g}")["recall"], settings.tile)
        if found > to_beat:
            chosen, to_beat = scale, found * _WORTHWHILE
        elif found < to_beat / _WORTHWHILE:
            break
    return chosen
