"""Labelled photos in memory, from the public data sets in their usual layouts."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from oop_kernels import geometry
from oop_kernels.metrics.matching import RecallStats, match
from oop_kernels.proposals import Proposals
from oop_workflows.truth import Objects, pair, read_truth

Folder = str | PathLike[str]
Method = Callable[[np.ndarray], Proposals | np.ndarray]

# VOC's twenty classes, as COCO spells them.
VOC_CLASSES = (
    *("airplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "dining table", "dog"),
    *("horse", "motorcycle", "person", "potted plant", "sheep", "couch", "train", "tv"),
)


class Sample(NamedTuple):
    rgb: np.ndarray
    truth: np.ndarray  # (N, 4) upright or (N, 5) oriented


def voc(root: Folder, split: str = "dev", limit: int | None = None) -> list[Sample]:
    """The upright boxes of the list `ImageSets/Main/<split>.txt`."""
    found = _labelled(Path(root, "JPEGImages"), Path(root, "ImageSets", "Main", f"{split}.txt"))
    return [Sample(rgb, objects.upright) for rgb, objects in islice(found, limit)]


def voc_masks(
    root: Folder, split: str = "dev", limit: int | None = None, turned: bool = False, seed: int = 0
) -> list[Sample]:
    """Each mask's minimum-area rectangle; if `turned`, every photo is first turned by a random angle."""
    found = _labelled(Path(root, "JPEGImages"), Path(root, "ImageSets", "Segmentation", f"{split}.txt"))
    samples = [Sample(rgb, objects.boxes) for rgb, objects in islice(found, limit)]
    angles = np.random.default_rng(seed).uniform(-np.pi, np.pi, len(samples))
    return list(map(turn_sample, samples, angles)) if turned else samples


def coco_unseen(root: Folder, limit: int | None = None, oriented: bool = False) -> list[Sample]:
    """Objects of the 60 classes that VOC lacks, whose masks cover at least 32² pixels."""
    found = _labelled(Path(root, "train2017"), Path(root, "annotations", "instances_train2017.json"))
    unseen = ((rgb, every[~np.isin(every.classes, VOC_CLASSES) & (every.areas >= 32**2)]) for rgb, every in found)
    samples = (Sample(rgb, objects.boxes if oriented else objects.upright) for rgb, objects in unseen if len(objects))
    return list(islice(samples, limit))


def dota(root: Folder, limit: int | None = None, upright: bool = False) -> list[Sample]:
    """Any set with `images` and, in DOTA's format, `labelTxt`."""
    found = _labelled(Path(root, "images"), Path(root, "labelTxt"))
    return [Sample(rgb, objects.upright if upright else objects.boxes) for rgb, objects in islice(found, limit)]


def hit_uav(root: Folder, prefix: str = "1_", limit: int | None = None) -> list[Sample]:
    """Thermal drone images: names start with `0_` by day and `1_` by night."""
    found = _labelled(Path(root, "images"), Path(root, "xml"), prefix)
    return [Sample(rgb, objects.boxes) for rgb, objects in islice(found, limit)]


def turn(rgb: np.ndarray, angle: float) -> tuple[np.ndarray, np.ndarray]:
    """The whole photo turned clockwise on a canvas of its mean colour, and the 2×3 matrix that moves its points."""
    size, cos, sin = np.array(rgb.shape[1::-1]), np.cos(angle), np.sin(angle)
    rotation = np.array([[cos, -sin], [sin, cos]])
    canvas = np.ceil(np.abs(rotation) @ size - 1e-6).astype(int)
    matrix = np.column_stack([rotation, (canvas - rotation @ size) / 2])
    # OpenCV puts a pixel's centre, not its corner, at whole coordinates.
    between_centres = np.column_stack([rotation, matrix @ [0.5, 0.5, 1] - 0.5])
    return cv2.warpAffine(rgb, between_centres, canvas.tolist(), borderValue=cv2.mean(rgb)[:3]), matrix


def turn_sample(sample: Sample, angle: float) -> Sample:
    rgb, matrix = turn(sample.rgb, angle)
    centres, sides, angles = np.split(sample.truth, [2, 4], axis=1)
    return Sample(rgb, geometry.le90(np.hstack([centres @ matrix[:, :2].T + matrix[:, 2], sides, angles + angle])))


def shaped_like(truth: np.ndarray, found: Proposals | np.ndarray) -> np.ndarray:
    """A method's boxes in the geometry of the truth."""
    oriented = truth.shape[1] == 5
    if isinstance(found, Proposals):
        return found.boxes if oriented else found.upright
    if found.shape[1] == truth.shape[1]:
        return found
    return geometry.from_upright(found) if oriented else geometry.hull(found)


def measure(samples: Iterable[Sample], method: Method) -> tuple[RecallStats, float]:
    """A method's recall, and its CPU seconds an image."""
    stats, seconds = RecallStats.empty(), []
    for rgb, truth in samples:
        start = time.process_time()
        found = method(rgb)
        seconds.append(time.process_time() - start)
        stats += RecallStats.of(match(truth, shaped_like(truth, found)))
    return stats, float(np.mean(seconds))


def _labelled(images: Path, labels: Path, prefix: str = "") -> Iterator[tuple[np.ndarray, Objects]]:
    truth, names = read_truth(labels), sorted(path.name for path in images.glob(f"{prefix}*"))
    pairing = pair(truth, names)
    for image, label in zip(pairing.images, pairing.labels, strict=True):
        with Image.open(images / names[image]) as photo:
            yield np.array(photo.convert("RGB")), truth.objects_of(label, photo.size)
