"""Round one linear layer to integers, with the least change to what it computes."""

from typing import Any, NamedTuple

import numpy as np

# AVX2 adds pairs of products in 16 bits, which weights of 8 bits would overflow.
_LARGEST_WEIGHT = 63
_LARGEST_INPUT = 255
# A channel's range is this much wider than the samples showed, since clipping does more harm than rounding.
_MARGIN = 1.1
# It is also at least this share of the layer's median range, since the samples say little of a seldom active channel.
_LEAST_RANGE = 0.5
_DAMPING = 0.01
_ROWS_FOR_MOMENTS = 1000


class Samples:
    """The range, mean and covariance of a layer's input channels."""

    def __init__(self) -> None:
        self.low: Any = 0
        self.high: Any = 0
        self._count = 0
        self._sums: Any = 0
        self._products: Any = 0

    def add(self, rows: np.ndarray) -> None:
        """Count (N, channels) inputs."""
        self.low, self.high = np.minimum(self.low, rows.min(0)), np.maximum(self.high, rows.max(0))
        some = rows[:: max(len(rows) // _ROWS_FOR_MOMENTS, 1)].astype(float)
        self._count += len(some)
        self._sums += some.sum(0)
        self._products += some.T @ some

    @property
    def mean(self) -> np.ndarray:
        return self._sums / self._count

    @property
    def covariance(self) -> np.ndarray:
        return self._products / self._count - np.outer(self.mean, self.mean)


class IntegerLayer(NamedTuple):
    """Computes `weights @ clip(round(x / input_steps) + input_zeros, 0, 255) * weight_steps + bias`."""

    input_steps: np.ndarray
    input_zeros: np.ndarray
    weights: np.ndarray
    weight_steps: np.ndarray
    bias: np.ndarray


def quantise(weights: np.ndarray, bias: np.ndarray, samples: Samples) -> IntegerLayer:
    """The layer `weights @ x + bias`. Each input has a step of its own, as one for all would lose the faint ones."""
    ranges = np.maximum(samples.high - samples.low, 1e-6)
    steps = _MARGIN * np.maximum(ranges, _LEAST_RANGE * np.median(ranges)) / _LARGEST_INPUT
    zeros = np.round(-samples.low / ranges * _LARGEST_INPUT)
    folded = weights * steps
    weight_steps = np.maximum(np.abs(folded).max(1), 1e-12) / _LARGEST_WEIGHT
    rounded = _round_together(folded / weight_steps[:, None], samples.covariance / np.outer(steps, steps))
    # The mean output stays as it was.
    bias = bias + weights @ samples.mean - weight_steps * (rounded @ (samples.mean / steps + zeros))
    return IntegerLayer(
        input_steps=steps.astype(np.float32),
        input_zeros=zeros.astype(np.uint8),
        weights=rounded.astype(np.int8),
        weight_steps=weight_steps.astype(np.float32),
        bias=bias.astype(np.float32),
    )


def _round_together(weights: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Round one input's weights at a time, and let the rest make up for the error (GPTQ; Frantar et al., 2023)."""
    variances = np.diag(covariance)
    order = np.argsort(-variances)
    damped = covariance[np.ix_(order, order)] + np.eye(len(order)) * (_DAMPING * variances.mean() + 1e-6)
    factor = np.linalg.cholesky(np.linalg.inv(damped))
    columns = weights.T[order]
    for done, column in enumerate(columns):
        error = column - np.round(column).clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)
        columns[done:] -= np.outer(factor[done:, done] / factor[done, done], error)
    return np.round(columns[np.argsort(order)].T)
