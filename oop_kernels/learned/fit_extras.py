"""Read the `extras` of a weights file: a calibration, and what the fits of versions 1 and 2 learned."""

from typing import Any, NamedTuple

import numpy as np

from oop_kernels.errors import UsageError
from oop_kernels.learned import layout
from oop_kernels.weights import Fit

_ANY_SIDE = (0, 1e9)


class FitExtras(NamedTuple):
    """The checked extras. Those that a file leaves out change nothing.

    Attributes:
        seed_sides: the least and greatest mean side of a seed, in working pixels.
        score_layer: added to the column of the ranker's last layer that gives a labelled object's logit.
        calibration: (2, knots): rising raw scores and the final score for each; None for the model's own.
    """

    seed_sides: np.ndarray
    score_layer: np.ndarray
    calibration: np.ndarray | None

    @classmethod
    def of(cls, fit: Fit | None, scale: float) -> "FitExtras":
        """Read them for a search at `scale`, which need not be the fitted one. Raises `UsageError` if malformed."""
        extras = fit.extras if fit else {}
        sides = _numbers(extras, "seed_sides", _ANY_SIDE, (2,))
        if not 0 <= sides[0] < sides[1]:
            raise UsageError('"seed_sides" in the weights file must be a least side and then a greater one.')
        # Sizes hold only at a fixed scale: under zoom, an object has another size at every level.
        sides = sides * (scale / fit.scale) if fit and fit.scale else np.array(_ANY_SIDE, np.float32)
        score_layer = _numbers(extras, "score_layer", np.zeros(layout.HIDDEN + 1), (layout.HIDDEN + 1,))
        if "calibration" not in extras:
            return cls(sides, score_layer, None)
        curve = _numbers(extras, "calibration", None, (2, -1))
        if curve.shape[1] < 2 or (np.diff(curve, prepend=0, append=1) < 0).any():
            raise UsageError('"calibration" in the weights file must be two lists of numbers that rise from 0 to 1.')
        return cls(sides, score_layer, curve)

    def adjust_head(self, head: np.ndarray) -> np.ndarray:
        """A copy of the ranker's last layer, with the fitted change."""
        head = head.copy()
        head[:, 0] += self.score_layer
        return head


def _numbers(extras: dict[str, Any], name: str, default: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.asarray_chkfinite(extras.get(name, default), np.float32).reshape(shape)
    except (TypeError, ValueError):
        wanted = f"a list of {shape[0]}" if len(shape) == 1 else "two equally long lists of"
        raise UsageError(f'"{name}" in the weights file must be {wanted} finite numbers.') from None
