"""What a fit learns, in order: zoom or a fixed scale, the cue weights, the ranker's last layer, and the calibration."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from oop_kernels.errors import OopError
from oop_kernels.pipeline import build_stages
from oop_kernels.settings import MAX_WORKING_SIDE, Settings
from oop_kernels.weights import Fit
from oop_workflows.fitting import measures
from oop_workflows.fitting.passes import Passes, Sums
from oop_workflows.fitting.regression import solve_weights
from oop_workflows.labelled.calibration import LEAST_HITS, calibrate
from oop_workflows.labelled.examples import Examples
from oop_workflows.labelled.recall_tables import budgets_for, mean_ar
from oop_workflows.truth import Geometry

_SCALES = (1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
# Objects whose side has this many working pixels are found well, so enlarging the median one further only costs time.
_AMPLE_SIDE = 64
# A choice must raise mean AR by this factor: less may be chance, and a step of scale about doubles the cost of a run.
_WORTHWHILE = 1.05
# The best fixed scale has already passed that test at each step, so it need only beat zoom by more than chance.
_BEATS_ZOOM = 1.02
_TRIAL_IMAGES, _CALIBRATION_IMAGES = 40, 150
# Ample for the ranker's last layer, which has about a hundred weights for its score.
_MOST_IMAGES, _MOST_BOXES = 500, 150_000
_RAW_SCORES = [[0, 1], [0, 1]]  # the calibration that changes nothing


def with_fit(settings: Settings, fit: Fit) -> Settings:
    return replace(settings, weights=fit.to_bytes())


def default_fit(settings: Settings) -> Fit:
    """The fit that gives exactly the proposals of these settings. It records their scale, and 1 for `zoom=False`."""
    scale = settings.scale or (None if settings.zoom else 1.0)
    weights = build_stages(settings).weights
    return Fit(preset=settings.preset, weights=weights, scale=scale, model_hash=settings.model_hash())


class Learner:
    """Learns a fit from the training images alone.

    Attributes:
        images: The training images that it uses.
        notes: Sentences for the user on the choices that it made.
    """

    def __init__(self, passes: Passes, training: Examples, form: Geometry, settings: Settings) -> None:
        self._passes, self._form, self._settings = passes, form, settings
        self.images = training.sample(_MOST_IMAGES)
        self._trial_images = self.images.sample(_TRIAL_IMAGES)
        self._tried: dict[bytes, float] = {}
        self.notes: list[str] = []

    def learn(self) -> Fit:
        fit = default_fit(self._settings)
        if self._settings.preset != "learned":
            return self._regress(fit, self._gather(fit))
        if not self._settings.scale:
            fit = self._choose_scale(fit)
        data = self._gather(fit)
        regressed = self._regress(fit, data)
        # The network was trained with its default weights, which regression on pixels may not beat.
        if self._try(regressed, "Trying weights") > self._try(fit, "Trying the default weights") * _WORTHWHILE:
            fit, data = regressed, self._gather(regressed)
        elif regressed != fit:
            self.notes.append("The default cue weights are kept, as regressed ones were not clearly better.")
        return self._calibrate(_with_ranker(fit, data))

    def _choose_scale(self, default: Fit) -> Fit:
        """The fit with the best fixed scale; but if zoom is on, `default` unless that scale clearly beats zoom."""
        best = replace(default, scale=1.0)
        recall = self._try(best, "Trying scale 1")
        for scale in self._larger_scales():
            option = replace(default, scale=scale)
            found = self._try(option, f"Trying scale {scale:g}")
            if found > recall * _WORTHWHILE:
                best, recall = option, found
            elif found < recall:
                break
        if not self._settings.zooms:
            return best
        zoomed = self._try(default, "Trying zoom")
        self.notes.append(
            f"Before fitting, mean AR on {len(self._trial_images)} training images was {zoomed:.3f} with zoom, and "
            f"{recall:.3f} at the best fixed scale, {best.scale:g}. A scale must gain {_BEATS_ZOOM - 1:.0%}."
        )
        return best if recall > zoomed * _BEATS_ZOOM else default

    def _larger_scales(self) -> list[float]:
        """The scales above 1 that the objects are small enough to gain from."""
        sums = self._passes.add_up(measures.object_sides, self._trial_images, self._settings, "Measuring objects")
        side, tile = np.median(sums.get("sides", _AMPLE_SIDE)), self._settings.tile or 0
        return [
            scale
            for below, scale in pairwise(_SCALES)
            if below * side < _AMPLE_SIDE and scale * tile <= MAX_WORKING_SIDE
        ]

    def _gather(self, fit: Fit) -> Sums:
        """Search the training images with `fit`, and add up their `measures.training_data`."""
        measure = partial(measures.training_data, _MOST_BOXES // len(self.images))
        data = self._passes.add_up(measure, self.images, with_fit(self._settings, fit), "Learning")
        if not data:
            failed = f", such as {min(self._passes.failed)}" if self._passes.failed else ""
            raise OopError(f"Every image to fit on is blank or cannot be decoded{failed}.")
        return data

    def _regress(self, fit: Fit, data: Sums) -> Fit:
        if weights := solve_weights(data):
            return replace(fit, weights=weights)
        self.notes.append("No cue is higher on the labelled objects than around them, so the default weights are kept.")
        return fit

    def _calibrate(self, fit: Fit) -> Fit:
        """Fit the curve from raw to final scores anew, as the model's own is for its unchanged ranker."""
        raw = with_fit(self._settings, replace(fit, extras=fit.extras | {"calibration": _RAW_SCORES}))
        sums = self._passes.add_up(
            measures.scores_and_hits, self.images.sample(_CALIBRATION_IMAGES), raw, "Calibrating scores"
        )
        scores, hits = (np.concatenate(sums.get(name, [[]])) for name in ("scores", "hits"))
        if hits.sum() < LEAST_HITS:
            self.notes.append(f"Scores are not calibrated anew, as that takes {LEAST_HITS} found objects.")
            return fit
        curve = calibrate(scores, hits).astype(float).round(7).tolist()
        return replace(fit, extras=fit.extras | {"calibration": curve})

    def _try(self, fit: Fit, label: str) -> float:
        """Mean AR on the trial images."""
        if (key := fit.to_bytes()) not in self._tried:
            measure, settings = partial(measures.recall, self._form), with_fit(self._settings, fit)
            stats = self._passes.add_up(measure, self._trial_images, settings, label)["recall"]
            self._tried[key] = mean_ar(stats, budgets_for(self._settings))
        return self._tried[key]


def _with_ranker(fit: Fit, data: Sums) -> Fit:
    """`fit` with the ranker's last layer fitted to `data`, and at a fixed scale the seeds' sizes too."""
    from oop_kernels.learned.ranker_fitting import fit_score_layer, fit_seed_sides  # The other preset never loads it.

    extras = {"score_layer": fit_score_layer(data["samples"])} if data["samples"] else {}
    if fit.scale and data["sides"]:
        extras["seed_sides"] = fit_seed_sides(data["sides"])
    return replace(fit, extras=extras)
