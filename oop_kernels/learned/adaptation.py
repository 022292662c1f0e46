"""The part of a fit that only this preset reads."""

from typing import Any, NamedTuple

import numpy as np

from oop_kernels.errors import UsageError
from oop_kernels.learned import layout
from oop_kernels.weights import Fit


class Adaptation(NamedTuple):
    seed_sides: np.ndarray  # the least and greatest mean side of a seed, in working pixels
    score: np.ndarray  # added to the last layer's column for a labelled object's logit
    growth: np.ndarray  # added to every column that sizes the box

    @classmethod
    def of(cls, fit: Fit | None, scale: float) -> "Adaptation":
        """For a search at `scale`, which the user may have set apart from the fit's own."""
        extras, fitted_scale = (fit.extras, fit.scale or 1) if fit else ({}, 1)
        unchanged = np.zeros(layout.HIDDEN + 1)
        defaults = {"seed_sides": np.array([0, 1e9]), "score_layer": unchanged, "growth_layer": unchanged}
        sides, *layers = (_numbers(name, extras.get(name, usual), len(usual)) for name, usual in defaults.items())
        if not 0 <= sides[0] < sides[1]:
            raise UsageError('"seed_sides" in the weights file must be a least side and then a greater one.')
        return cls(sides * (scale / fitted_scale), *layers)

    def applied_to(self, head: np.ndarray) -> np.ndarray:
        head = head.copy()
        head[:, 0] += self.score
        head[:, layout.SIZE_OUTPUTS] += self.growth[:, None]
        return head


def _numbers(name: str, values: Any, count: int) -> np.ndarray:
    try:
        return np.asarray_chkfinite(values, np.float32).reshape(count)
    except (TypeError, ValueError):
        raise UsageError(f'"{name}" in the weights file must be a list of {count} finite numbers.') from None
