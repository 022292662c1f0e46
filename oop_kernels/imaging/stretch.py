"""The stretch that turns deep or floating-point samples into 8 bits."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

# The ways in which 8-bit content is stored in a deeper type: the value of one grey level.
_EXACT_STEPS = (1 / 255, 1, 257, 256, 16)
_FEW_SAMPLES = 2**14
_NOISE_REACH = 60  # standard deviations of the noise by which the range may exceed the bulk of the samples
_LEAST_RANGE = 32  # in the same unit


class Stretch(NamedTuple):
    """The sample values that become 0 and 255. Those between are spread linearly, and the rest are clipped."""

    low: float
    high: float

    def apply(self, samples: np.ndarray) -> np.ndarray:
        """The samples as uint8, in the same shape. NaN becomes 0."""
        if samples.dtype == np.uint8 and self == EIGHT_BITS:
            return samples
        if samples.dtype == np.uint16 and samples.size > 2**17:
            return self.apply(np.arange(2**16, dtype=np.uint16))[samples]
        values = samples.astype(np.result_type(samples.dtype, np.float32))
        with np.errstate(over="ignore", invalid="ignore"):
            values -= self.low
            values *= 255 / (self.high - self.low)
        np.fmin(np.fmax(values, 0, out=values), 255, out=values)
        return np.rint(values, out=values).astype(np.uint8)


EIGHT_BITS = Stretch(0.0, 255.0)


def fit_stretch(patches: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> Stretch:
    """Choose one stretch for all bands of an image, from the whole image or from patches of it.

    Exact 8-bit content keeps its values. Otherwise the range covers the middle 98% of the samples, and extends towards
    brighter and darker objects by at most its own width, or by 60 times the noise if that is more. So a glint cannot
    flatten a scene, and a few ships on a calm sea do not drown in amplified noise.

    Args:
        patches: pairs of (H, W, bands) samples and a mask of those that count (None for all), which broadcasts to them.
    """
    parts = [_Summary.of(samples, valid) for samples, valid in patches if valid is None or valid.any()]
    if not parts:
        return EIGHT_BITS
    if steps := set(_EXACT_STEPS).intersection(*(part.exact_steps for part in parts)):
        return Stretch(0.0, 255.0 * min(steps))

    values = np.concatenate([part.values for part in parts])
    least, most = min(part.extremes[0] for part in parts), max(part.extremes[1] for part in parts)
    # An undeclared fill value or a saturated area is a plateau at one end, however many pixels it covers.
    inner = values[(least < values) & (values < most)]
    low, high = np.percentile(inner if inner.size else values, [1, 99]).tolist()
    differences = np.concatenate([part.differences for part in parts])
    # A quarter of the differences between neighbours in Gaussian noise are below 0.45 standard deviations.
    noise = float(np.percentile(differences, 25)) / 0.45 if differences.size else 0.0
    reach = max(high - low, _NOISE_REACH * max(noise, parts[0].rounding)) or math.inf
    low = float(np.clip(min(part.despeckled[0] for part in parts), low - reach, low))
    high = float(np.clip(max(part.despeckled[1] for part in parts), high, high + reach))
    if low == high:  # nothing but thin lines or specks on a flat ground
        low, high = least, most
    margin = max(0.0, _LEAST_RANGE * noise - (high - low)) / 2
    return Stretch(low - margin, high + margin) if high > low else Stretch(low, low + max(1.0, abs(low)))


class _Summary(NamedTuple):
    """What the stretch needs to know of one patch."""

    values: np.ndarray  # a subsample
    differences: np.ndarray  # absolute, between horizontal neighbours
    extremes: tuple[float, float]
    despeckled: tuple[float, float]  # the extremes without hot and dead pixels
    exact_steps: set[float]
    rounding: float  # the noise that storing whole numbers may hide

    @classmethod
    def of(cls, samples: np.ndarray, valid: np.ndarray | None) -> "_Summary":
        counted = np.broadcast_to(True if valid is None else valid, samples.shape)
        everything = samples.ravel() if valid is None else samples[counted]
        values = everything[:: _stride(everything.size)].astype(np.float64)
        rows = slice(None, None, _stride(samples.size))
        pairs = counted[rows, 1:] & counted[rows, :-1]
        differences = np.abs(samples[rows, 1:][pairs].astype(np.float64) - samples[rows, :-1][pairs])
        plain = samples if valid is None else np.where(counted, samples, everything[len(everything) // 2])
        with np.errstate(over="ignore"):
            smooth = cv2.medianBlur(
                np.ascontiguousarray(plain, np.uint16 if plain.dtype == np.uint16 else np.float32), 3
            )
        return cls(
            values,
            differences,
            (float(everything.min()), float(everything.max())),
            (float(smooth.min()), float(smooth.max())),
            {step for step in _EXACT_STEPS if _is_exact(values, step, samples.dtype) and _is_exact(everything, step)},
            0.0 if samples.dtype.kind == "f" else 0.5,
        )


def _stride(count: int) -> int:
    """A step that leaves one to six times `_FEW_SAMPLES`, and visits each of up to three interleaved bands."""
    return count // (6 * _FEW_SAMPLES) * 6 + 1


def _is_exact(values: np.ndarray, step: float, stored_as: np.dtype | None = None) -> bool:
    """Whether every value is `step` times a whole number from 0 to 255."""
    dtype = stored_as or values.dtype
    if values.min() < 0 or float(values.max()) > 255.001 * step or (step < 1 and dtype.kind in "iu"):
        return False
    levels = values.astype(np.float32) / np.float32(step)
    return bool(np.abs(levels - np.rint(levels)).max() <= (0.1 if dtype == np.float16 else 1e-3))
