"""What a fit learns, in order: the working scale, the cue weights, then seed sizes and the ranker's last layer."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from oop_kernels.errors import OopError
from oop_kernels.pipeline import build_stages
from oop_kernels.settings import MAX_WORKING_SIDE, Settings
from oop_kernels.weights import Fit
from oop_workflows.fitting import measures
from oop_workflows.fitting.passes import Passes
from oop_workflows.fitting.regression import solve_weights
from oop_workflows.labelled.examples import Examples
from oop_workflows.labelled.recall_tables import mean_ar
from oop_workflows.truth import Geometry

_LADDER = (1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
# Objects are found well from this side in working pixels, so enlarging the median one past it only costs time.
_AMPLE_SIDE = 64
# A choice must raise mean AR by this factor: less may be chance, and a step of scale about doubles the cost of a run.
_WORTHWHILE = 1.05
_TRIAL_IMAGES = 40
# The ranker's last layer has about a hundred numbers for its score, and each image gives it about a thousand boxes.
_RANKER_IMAGES = 500


def with_fit(settings: Settings, fit: Fit) -> Settings:
    return replace(settings, weights=fit.to_bytes())


@dataclass(frozen=True)
class Learner:
    """It sees only the training images; choices by recall are made on a few of those."""

    passes: Passes
    training: Examples
    form: Geometry

    def learn(self, settings: Settings) -> Fit:
        if settings.preset != "learned":
            return self._regress(settings)
        settings = replace(settings, scale=settings.scale or self._choose_scale(settings))
        regressed = self._regress(settings)
        # The network was trained with its default weights, which regression on pixels may not beat.
        usual = replace(regressed, weights=build_stages(settings).weights)
        new, old = (self._try(with_fit(settings, option), "Trying weights") for option in (regressed, usual))
        fit = regressed if new > old * _WORTHWHILE else usual
        return self._adapt_ranker(settings, fit)

    def _regress(self, settings: Settings) -> Fit:
        sums = self.passes.add_up(measures.regression_sums, self.training, settings, "Fitting weights")
        if not sums:
            failed = f", such as {min(self.passes.failed)}" if self.passes.failed else ""
            raise OopError(f"Every image to fit on is blank or cannot be decoded{failed}.")
        weights = solve_weights(sums)
        return Fit(preset=settings.preset, weights=weights, scale=settings.scale, model_hash=settings.model_hash())

    def _choose_scale(self, settings: Settings) -> float:
        """The objects' sizes set how far up the ladder to look, and recall picks the step."""
        sums = self.passes.add_up(measures.object_sides, self._sample(_TRIAL_IMAGES), settings, "Measuring objects")
        side = np.median(sums.get("sides", _AMPLE_SIDE))
        steps = [
            scale
            for below, scale in pairwise(_LADDER)
            if below * side < _AMPLE_SIDE and scale * (settings.tile or 0) <= MAX_WORKING_SIDE
        ]
        chosen, recall = 1.0, -1.0
        for scale in (1.0, *steps) if steps else ():
            found = self._try(replace(settings, scale=scale), f"Trying scale {scale:g}")
            if found > recall * _WORTHWHILE:
                chosen, recall = scale, found
            elif found < recall:
                break
        return chosen

    def _adapt_ranker(self, settings: Settings, fit: Fit) -> Fit:
        from oop_kernels.learned import LearnedStages, adapting  # The other preset never loads these.

        for step in range(1, adapting.PASSES + 1):
            so_far, label = with_fit(settings, fit), f"Fitting the ranker, pass {step}"
            if sums := self.passes.add_up(measures.ranker_sums, self._sample(_RANKER_IMAGES), so_far, label):
                fit = replace(fit, extras=adapting.solve(LearnedStages(so_far, fit), sums))
        return fit

    def _try(self, settings: Settings, label: str) -> float:
        sums = self.passes.add_up(partial(measures.recall, self.form), self._sample(_TRIAL_IMAGES), settings, label)
        return mean_ar(sums["recall"], settings.tile)

    def _sample(self, most: int) -> Examples:
        """Images with objects, spread evenly."""
        rows = np.flatnonzero(self.training.truth.counts)
        return self.training.select(rows[np.linspace(0, len(rows) - 1, min(len(rows), most), dtype=int)])
