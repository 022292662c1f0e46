"""The stretch that turns deep or floating-point samples into 8 bits."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np

# The ways in which 8-bit content is stored in a deeper type: the value of one grey level.
_EXACT_STEPS = (1 / 255, 1, 257, 256, 16)
_LEAST_SAMPLES, _LONGEST_STRIDE = 2**12, 61
_LEAST_PAIRS = 100  # of neighbours, to tell the noise
_NO_EXTREMES = (np.inf, -np.inf)
_NEIGHBOURS = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)
_NOISE_REACH = 60  # standard deviations of the noise by which the range may exceed the bulk of the samples
_LEAST_RANGE = 32  # in the same unit
_PICTURE_PIXELS, _PICTURE_SHARE = 2**16, 1 / 16  # less than both, on a plateau, is a few objects on a ground
_ENOUGH_PIXELS, _MOST_PIXELS = 2**24, 2**26  # of a scene: in patches that show more than noise, and in all

# A photo's band spans this share of the range of all three; or the lesser share, if it follows the widest band.
_PHOTO_SHARE, _LESSER_SHARE, _FOLLOWS = 1 / 5, 1 / 10, 0.5


class Stretch(NamedTuple):
    """The sample values that become 0 and 255: one of each for all bands, or for each band.

    Those between are spread linearly, and the rest are clipped.
    """

    lows: Sequence[float]
    highs: Sequence[float]

    @classmethod
    def from_pairs(cls, pairs: Sequence[float]) -> Self:
        return cls(pairs[0::2], pairs[1::2])

    def pairs(self, bands: int) -> tuple[float, ...]:
        """The low and the high value of each band, one band after another."""
        return tuple(np.broadcast_to(np.transpose(self), (bands, 2)).ravel().tolist())

    def apply(self, samples: np.ndarray) -> np.ndarray:
        """(H, W, bands) samples as uint8. NaN becomes 0."""
        if samples.dtype == np.uint8:
            return samples
        if len(self.lows) == 1:
            return _spread(samples, self.lows[0], self.highs[0])
        return np.dstack([_spread(*band) for band in zip(samples.transpose(2, 0, 1), *self, strict=True)])


EIGHT_BITS = Stretch((0.0,), (255.0,))


def _spread(samples: np.ndarray, low: float, high: float) -> np.ndarray:
    if samples.dtype == np.uint16 and samples.size > 2**17:
        return _spread(np.arange(2**16, dtype=np.uint16), low, high)[samples]
    values = samples.astype(np.result_type(samples.dtype, np.float32))
    with np.errstate(over="ignore", invalid="ignore"):
        values -= low
        values *= 255 / (high - low)
    np.fmin(np.fmax(values, 0, out=values), 255, out=values)
    return np.rint(values, out=values).astype(np.uint8)


def fit_stretch(patches: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> Stretch:
    """Choose the stretch of an image, from the whole image or from as many of its patches as are needed.

    Exact 8-bit content keeps its values. The colours of a photo share one range, which keeps their balance. Any other
    bands each get their own, so that a bright one cannot flatten a dim one.

    Args:
        patches: pairs of (H, W, bands) samples and a mask of those that count (None for all), which broadcasts to them.
    """
    summaries = _summarise(patches)
    if not summaries:
        return EIGHT_BITS
    if steps := set(_EXACT_STEPS).intersection(*(band.exact_steps for patch in summaries for band in patch)):
        return Stretch((0.0,), (255.0 * min(steps),))
    bands = [_Summary.join(parts) for parts in zip(*summaries, strict=True)]
    ranges = [band.range() for band in bands]
    if len(bands) == 3 and _are_colours(bands, ranges, shared := _Summary.join(bands).range()):
        ranges = [shared]
    return Stretch(*zip(*(one.above_noise() for one in ranges), strict=True))


def _summarise(patches: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> "list[list[_Summary]]":
    """Each band of each patch. Bare ground says little of what lies on it elsewhere, so more of it is taken."""
    summaries, pixels, telling_pixels = [], 0, 0
    for samples, valid in patches:
        if valid is not None and not valid.any():
            continue
        counted = None if valid is None else np.broadcast_to(valid, samples.shape)
        bands = range(samples.shape[2])
        patch = [_Summary.of(samples[..., band], None if counted is None else counted[..., band]) for band in bands]
        summaries.append(patch)
        pixels += samples[..., 0].size
        telling_pixels += samples[..., 0].size * any(band.shows_more_than_noise() for band in patch)
        if telling_pixels >= _ENOUGH_PIXELS or pixels >= _MOST_PIXELS:
            break
    return summaries


class _Range(NamedTuple):
    low: float
    high: float
    noise: float  # its standard deviation

    def above_noise(self) -> tuple[float, float]:
        """The range, widened if it is so narrow that noise would fill it."""
        low, high, noise = self
        margin = max(0.0, _LEAST_RANGE * noise - (high - low)) / 2
        return (low - margin, high + margin) if high > low else (low, low + max(1.0, abs(low)))


def _are_colours(bands: "list[_Summary]", ranges: list[_Range], shared: _Range) -> bool:
    """Whether three bands can share a range, as a photo's do: a dim one shows what the widest shows, or nothing."""
    spans = [one.high - one.low for one in ranges]
    widest = bands[int(np.argmax(spans))]
    for band, span in zip(bands, spans, strict=True):
        if 0 < span < _PHOTO_SHARE * (shared.high - shared.low):
            correlation = np.ma.corrcoef(np.ma.masked_invalid([band.values, widest.values]))[0, 1]
            if span < _LESSER_SHARE * (shared.high - shared.low) or not correlation >= _FOLLOWS:
                return False
    return True


class _Summary(NamedTuple):
    """What the stretch needs to know of some samples."""

    size: int  # how many count
    values: np.ndarray  # a subsample, with NaN for those that do not count
    neighbours: np.ndarray  # the sample to the right of each
    extremes: tuple[float, float]
    despeckled: tuple[float, float]  # the extremes that two adjacent pixels reach, so not a hot or a dead one
    exact_steps: set[float]
    rounding: float  # the noise that storing whole numbers may hide

    @classmethod
    def of(cls, band: np.ndarray, counted: np.ndarray | None) -> "_Summary":
        """The summary of one (H, W) band."""
        band = np.ascontiguousarray(band)
        stride = min(band.size // _LEAST_SAMPLES, _LONGEST_STRIDE) | 1
        places = np.add.outer([0, 1], np.arange(0, band.size, stride)) % band.size
        values, neighbours = pairs = band.take(places).astype(np.float64)
        everything = band.ravel()
        if counted is not None:
            pairs[~counted.take(places)] = np.nan
            everything = band[counted]
            if not everything.size:
                return cls(0, values, neighbours, _NO_EXTREMES, _NO_EXTREMES, set(_EXACT_STEPS), 0.0)
            band = np.where(counted, band, np.median(everything[::stride]).astype(band.dtype))
        few = everything[::stride]
        steps = {step for step in _EXACT_STEPS if _is_exact(few, step) and _is_exact(everything, step)}
        extremes = float(everything.min()), float(everything.max())
        rounding = 0.0 if band.dtype.kind == "f" else 0.5
        return cls(everything.size, values, neighbours, extremes, _despeckled(band), steps, rounding)

    @classmethod
    def join(cls, parts: "Sequence[_Summary]") -> "_Summary":
        sizes, values, neighbours, extremes, despeckled, steps, rounding = zip(*parts, strict=True)
        return cls(
            sum(sizes),
            np.concatenate(values),
            np.concatenate(neighbours),
            _outermost(extremes),
            _outermost(despeckled),
            set.intersection(*steps),
            max(rounding),
        )

    def range(self) -> _Range:
        """The middle 98% of the samples, extended towards brighter and darker objects.

        It extends by at most its own width, or by 60 times the noise if that is more. So a glint cannot flatten a
        scene, and a few ships on a calm sea do not drown in amplified noise.
        """
        darkest, brightest = self.despeckled
        values = self.values[~np.isnan(self.values)]
        if not values.size or darkest >= brightest:  # nothing but specks on a flat ground
            return _Range(*(self.extremes if self.size else (0.0, 0.0)), 0.0)
        # An undeclared fill value or a saturated area is a plateau at one end, however many pixels it covers.
        inner = values[(darkest < values) & (values < brightest)]
        low, high = np.percentile(inner, [1, 99]).tolist() if inner.size else (darkest, brightest)
        if inner.size / values.size < min(_PICTURE_SHARE, _PICTURE_PIXELS / self.size):
            ground = float(np.median(values))
            low, high = min(low, ground), max(high, ground)
        noise = self._noise()
        reach = max(high - low, _NOISE_REACH * max(noise, self.rounding)) or np.inf
        return _Range(max(darkest, low - reach), min(brightest, high + reach), noise)

    def shows_more_than_noise(self) -> bool:
        darkest, brightest = self.despeckled
        return brightest - darkest > _LEAST_RANGE * max(self._noise(), self.rounding)

    def _noise(self) -> float:
        """The standard deviation of the noise, apart from the plateaus."""
        darkest, brightest = self.despeckled
        lower, upper = np.minimum(self.values, self.neighbours), np.maximum(self.values, self.neighbours)
        inside = (darkest < lower) & (upper < brightest)
        differences = upper[inside] - lower[inside]
        # A quarter of the differences between neighbours in Gaussian noise are below 0.45 standard deviations.
        return float(np.percentile(differences, 25)) / 0.45 if differences.size >= _LEAST_PAIRS else 0.0


def _outermost(extremes: Sequence[tuple[float, float]]) -> tuple[float, float]:
    return min(least for least, _ in extremes), max(most for _, most in extremes)


def _despeckled(band: np.ndarray) -> tuple[float, float]:
    if band.dtype not in (np.uint16, np.int16, np.float32):
        band = band.astype(np.float64)
    darkest = np.maximum(band, cv2.erode(band, _NEIGHBOURS)).min()
    brightest = np.minimum(band, cv2.dilate(band, _NEIGHBOURS)).max()
    return float(darkest), float(brightest)


def _is_exact(values: np.ndarray, step: float) -> bool:
    """Whether every value is `step` times a whole number from 0 to 255."""
    if values.min() < 0 or float(values.max()) > 255.001 * step or (step < 1 and values.dtype.kind in "iu"):
        return False
    levels = values.astype(np.float32) / np.float32(step)
    return bool(np.abs(levels - np.rint(levels)).max() <= (0.1 if values.dtype == np.float16 else 1e-3))
