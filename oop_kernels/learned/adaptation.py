"""The part of a fit that only this preset reads."""

from typing import Any, NamedTuple

import numpy as np

from oop_kernels.errors import UsageError
from oop_kernels.learned import layout
from oop_kernels.weights import Fit


class Adaptation(NamedTuple):
    seed_sides: np.ndarray  # the least and greatest mean side of a seed, in working pixels
    score: np.ndarray  # added to the last layer's column for a labelled object's logit

    @classmethod
    def of(cls, fit: Fit | None, scale: float) -> "Adaptation":
        """For a search at `scale`, which the user may have set apart from the fit's own."""
        extras, fitted_scale = (fit.extras, fit.scale or 1) if fit else ({}, 1)
        sides = _numbers("seed_sides", extras.get("seed_sides", [0, 1e9]), 2)
        score = _numbers("score_layer", extras.get("score_layer", np.zeros(layout.HIDDEN + 1)), layout.HIDDEN + 1)
        if not 0 <= sides[0] < sides[1]:
            raise UsageError('"seed_sides" in the weights file must be a least side and then a greater one.')
        return cls(sides * (scale / fitted_scale), score)

    def applied_to(self, head: np.ndarray) -> np.ndarray:
        head = head.copy()
        head[:, 0] += self.score
        return head


def _numbers(name: str, values: Any, count: int) -> np.ndarray:
    try:
        return np.asarray_chkfinite(values, np.float32).reshape(count)
    except (TypeError, ValueError):
        raise UsageError(f'"{name}" in the weights file must be a list of {count} finite numbers.') from None
