"""Notices labels that are valid in themselves but do not match their images."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from oop_dist.decoding import Picture, WorkingSize
from oop_dist.errors import ImageError
from oop_dist.executors.warmup import warm_proposer
from oop_dist.sources.loading import load_images
from oop_dist.storage import Storage
from oop_kernels import geometry
from oop_kernels.errors import OopError
from oop_kernels.matching import ALL, RecallStats, match
from oop_kernels.settings import Settings
from oop_workflows.labelled.examples import Examples
from oop_workflows.truth import Objects

_CAUSES = (
    "Likely causes are images that were resized or cropped after labelling, images turned by EXIF and labelled "
    "unturned (see --ignore-exif), and labels of other images with the same names. To see them, run "
    "`oop show IMAGES --gt LABELS`."
)
_SAMPLED_IMAGES, _SAMPLED_OBJECTS, _RANDOM_PLACES, _LONGEST_SIDE = 24, 16, 24, 4096
_LEAST_SIDE = 3  # Pixels; a thinner box is too small to judge.
# Points over a box and a margin around it, in units of its sides.
_GRID = np.stack(np.meshgrid(*[np.linspace(-0.7, 0.7, 18)] * 2), axis=-1).reshape(-1, 2)
_IS_INSIDE = (np.abs(_GRID) < 0.5).all(axis=1)


def mismatch_notes(runs: Iterable[RecallStats]) -> list[str]:
    """A warning if every run's recall is near zero, else nothing."""
    note = f"Recall is near zero, so the labels may not fit the images. {_CAUSES}"
    return [note] if all(map(_is_near_zero, runs)) else []


def require_matching_labels(examples: Examples, settings: Settings, storage: Storage, *, ignore_exif: bool) -> None:
    """Raise `OopError` if, on a sample of the images, the labels do not mark anything.

    Low recall alone is no reason to stop, since raising it is what learning is for. The labelled boxes must also
    differ from their surroundings no more than randomly placed boxes do.
    """
    rows = np.flatnonzero(examples.truth.counts)
    sample = examples.select(rows[np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLED_IMAGES), dtype=int)])

    def pictures(working_size: WorkingSize) -> Iterator[tuple[int, Picture, Objects]]:
        for row, (_, picture) in enumerate(load_images(storage, sample.items, working_size, ignore_exif=ignore_exif)):
            if not isinstance(picture, ImageError):
                yield row, picture, sample.truth.objects_of(row, picture.size)

    sizes, ranks, random = np.zeros((len(sample), 2), int), np.empty((0, 3)), np.random.default_rng(0)
    for row, picture, objects in pictures(_reduced_size):
        sizes[row], (width, height) = picture.size, _reduced_size(*picture.size)
        rgb = cv2.resize(picture.rgb, (width, height), interpolation=cv2.INTER_AREA)
        boxes = geometry.scale_boxes(objects.boxes, width / picture.size[0], height / picture.size[1])
        chosen = random.permutation(boxes[boxes[:, 3] >= _LEAST_SIDE])[:_SAMPLED_OBJECTS]
        ranks = np.vstack([ranks, _contrast_ranks(rgb, chosen, random)])
    sample.truth.sized(sizes)  # Raises if most labels lie outside their images.
    # Three standard errors above chance. In measured sets, misplaced labels stay under 0.6 and right ones pass 0.68.
    if not len(ranks) or ranks.mean(axis=0).max() > 0.5 + np.clip(3 / np.sqrt(12 * len(ranks)), 0.1, 0.25):
        return

    proposer, stats = warm_proposer(settings), RecallStats.empty()
    for _, picture, objects in pictures(proposer.working_size):
        stats += RecallStats.of(match(objects.boxes, proposer(picture.rgb, picture.size).boxes))
    if _is_near_zero(stats):
        raise OopError(
            "The labels do not seem to fit the images: recall is near zero, and the labelled boxes stand out no more "
            f"than randomly placed ones. {_CAUSES} If they are right, add --trust-labels."
        )


def _is_near_zero(stats: RecallStats) -> bool:
    """No more than misplaced labels get by chance. Crowded images need more than 100 proposals, hence both limits."""
    return stats.ar(100) < 0.1 and stats.ar(ALL) < 0.15


def _reduced_size(width: int, height: int) -> tuple[int, int]:
    zoom = min(_LONGEST_SIDE / max(width, height), 1)
    return max(round(width * zoom), 1), max(round(height * zoom), 1)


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
