"""Notices labels that are valid in themselves but do not match their images."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import cv2
import numpy as np

from oop_dist.decoding import Picture
from oop_dist.errors import ImageError
from oop_dist.executors.jobs import Workers
from oop_dist.executors.warmup import warm_proposer
from oop_dist.processing import map_images
from oop_dist.storage import Storage
from oop_kernels import geometry
from oop_kernels.errors import OopError
from oop_kernels.metrics.matching import ALL, RecallStats, match
from oop_kernels.settings import Settings
from oop_workflows.labelled.examples import Examples
from oop_workflows.truth import GroundTruth

_CAUSES = (
    "Likely causes are images that were resized or cropped after labelling, images turned by EXIF and labelled "
    "unturned (see --ignore-exif), and labels of other images with the same names. To see them, run "
    "`oop show IMAGES --gt LABELS`."
)
_SAMPLED_IMAGES, _SAMPLED_OBJECTS, _RANDOM_PLACES, _LONGEST_SIDE = 24, 16, 24, 4096
_LEAST_SIDE = 3  # Pixels; a thinner box is too small to judge.
_NO_RANKS = np.empty((0, 3))
# Points over a box and a margin around it, in units of its sides.
_GRID = np.stack(np.meshgrid(*[np.linspace(-0.7, 0.7, 18)] * 2), axis=-1).reshape(-1, 2)
_IS_INSIDE = (np.abs(_GRID) < 0.5).all(axis=1)


def mismatch_notes(runs: Iterable[RecallStats]) -> list[str]:
    """A warning if every run's recall is near zero, else nothing."""
    note = f"Recall is near zero, so the labels may not fit the images. {_CAUSES}"
    return [note] if all(map(_is_near_zero, runs)) else []


def require_matching_labels(
    examples: Examples, settings: Settings, storage: Storage, *, workers: Workers, **decoding: Any
) -> None:
    """Raise `OopError` if, on a sample of the images, the labels do not mark anything.

    That takes two signs: recall is near zero, and the labelled boxes differ from their surroundings no more than
    randomly placed boxes do. Low recall alone is not enough, since raising it is what learning is for.
    `decoding` takes `ignore_exif` and `bands`.
    """
    sample = examples.sample(_SAMPLED_IMAGES)
    labels = [sample.truth.select(np.array([row])) for row in range(len(sample))]

    def measure(build: Callable[[], Any]) -> list[Any]:
        return list(map_images(workers, storage, sample.items, labels, build, label="Checking labels", **decoding))

    found = [((0, 0), _NO_RANKS) if isinstance(one, ImageError) else one for one in measure(_Contrast)]
    sample.truth.sized(np.array([size for size, _ in found]))  # Raises if the labels are for images of other sizes.
    ranks = np.vstack([ranks for _, ranks in found])
    # The labels pass if a mean rank is about three standard errors above chance, which is 0.5. In measured sets,
    # misplaced labels stay under 0.6 and right ones reach 0.68.
    if not len(ranks) or ranks.mean(axis=0).max() > 0.5 + np.clip(3 / np.sqrt(12 * len(ranks)), 0.1, 0.25):
        return
    recalls = [one for one in measure(partial(_Recall, settings)) if not isinstance(one, ImageError)]
    stats = sum(recalls, RecallStats.empty())
    if _is_near_zero(stats):
        raise OopError(
            "The labels do not seem to fit the images: recall is near zero, and the labelled boxes stand out no more "
            f"than randomly placed ones. {_CAUSES} If they are right, add --trust-labels."
        )


def _is_near_zero(stats: RecallStats) -> bool:
    """Whether recall is as low as misplaced labels get by chance.

    All proposals are checked as well as the first 100, because crowded images need more than 100.
    """
    return stats.ar(100) < 0.1 and stats.ar(ALL) < 0.15


class _Reduced:
    def working_size(self, labels: GroundTruth, width: int, height: int) -> tuple[int, int]:
        zoom = min(_LONGEST_SIDE / max(width, height), 1)
        return max(round(width * zoom), 1), max(round(height * zoom), 1)


class _Recall(_Reduced):
    def __init__(self, settings: Settings) -> None:
        self._proposer = warm_proposer(settings)

    def __call__(self, labels: GroundTruth, picture: Picture) -> RecallStats:
        return RecallStats.of(match(labels.objects_of(0, picture.size).boxes, self._proposer(*picture).boxes))


class _Contrast(_Reduced):
    def __call__(self, labels: GroundTruth, picture: Picture) -> tuple[tuple[int, int], np.ndarray]:
        """The image's size, and the contrast ranks of some of its objects."""
        if labels.sizes.all() and tuple(labels.sizes[0]) != picture.size:
            return picture.size, _NO_RANKS
        width, height = self.working_size(labels, *picture.size)
        rgb = cv2.resize(picture.rgb, (width, height), interpolation=cv2.INTER_AREA)
        zoom, random = np.divide((width, height), picture.size), np.random.default_rng(0)
        boxes = geometry.scale_boxes(labels.objects_of(0, picture.size).boxes, *zoom)
        chosen = random.permutation(boxes[boxes[:, 3] >= _LEAST_SIDE])[:_SAMPLED_OBJECTS]
        return picture.size, _contrast_ranks(rgb, chosen, random)


def _contrast_ranks(rgb: np.ndarray, boxes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """How far each box differs from its surroundings, ranked from 0 to 1 among random placements of that box.

    Returns:
        (N, 3) ranks, for colour, for the amount of texture and for its direction. Misplaced boxes average 0.5.
    """
    height, width = rgb.shape[:2]
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    gradients = [cv2.Sobel(grey, cv2.CV_16S, *axis) for axis in ((1, 0), (0, 1))]
    ranks = []
    for box, (x1, y1, x2, y2) in zip(boxes.tolist(), geometry.hull(boxes), strict=True):
        cx, cy, w, h, angle = box
        half = np.minimum([x2 - x1, y2 - y1], [width, height]) / 2
        centres = np.vstack([[cx, cy], random.uniform(half, [width, height] - half, (_RANDOM_PLACES, 2))])
        points = (centres @ [1, 1j])[:, None] + _GRID @ [w, 1j * h] * np.exp(1j * angle)
        at = points.imag.clip(0, height - 1).astype(int), points.real.clip(0, width - 1).astype(int)
        slope = gradients[0][at] + 1j * gradients[1][at]
        direction = slope**2 / np.maximum(np.abs(slope), 1)
        contrast = np.column_stack(
            [
                np.linalg.norm(values[:, _IS_INSIDE].mean(axis=1) - values[:, ~_IS_INSIDE].mean(axis=1), axis=1)
                for values in (rgb[at], np.abs(slope)[..., None], direction[..., None])
            ]
        )
        ranks.append((1 + np.sign(contrast[0] - contrast[1:]).mean(axis=0)) / 2)
    return np.reshape(ranks, (-1, 3))
