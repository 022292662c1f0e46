"""Refuses labels that cannot be what their format says, and names the likely cause.

Each test judges the labels as a whole, so that a few odd objects never stop a valid data set.
"""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from oop_kernels.errors import OopError
from oop_workflows.truth.names import normalise, split_name
from oop_workflows.truth.outlines import Polygons
from oop_workflows.truth.table import GroundTruth

# The corners of a tilted box run a little outside the image; pixel coordinates run far outside this.
LEAST_FRACTION, MOST_FRACTION = -1.0, 2.0
KEEP_THE_BOX = "Keep only the class and the box on each line."
_SAMPLED_OUTLINES = 256
_NUMBERS = re.compile(r"-?\d[\d.,]*( -?\d[\d.,]*)*")
_SPLIT = re.compile(r"(train|val|test)(?:ing|id|idation)?[-_]?(?:set|\d{4})?", re.IGNORECASE)


def check_labels(truth: GroundTruth, angles: np.ndarray) -> None:
    """Raise `OopError` for implausible labels. `angles` are the objects' own, before any wrapping."""
    if not len(truth.objects):
        if truth.ignored:
            raise OopError(f"Every label in {truth.files[0]} has iscrowd 1, and crowds are ignored; set it to 0.")
        return
    outlined = np.flatnonzero(np.not_equal(truth.objects.outlines, None))  # type: ignore[call-overload]
    rows = outlined[:: len(outlined) // _SAMPLED_OUTLINES + 1]
    if truth.relative:
        _check_extra_columns(truth, rows)
    else:
        _check_shifted_columns(truth, rows)
    _check_units(truth, angles)
    _check_boxes_against_outlines(truth, rows)
    truth.check_inside()


def across_splits(truth: GroundTruth, labels: np.ndarray, image_paths: Sequence[str]) -> np.ndarray:
    """Which pairs of a label and an image are in the folders of different splits. Raises `OopError` if all are."""

    @cache
    def differ(base: str, label_folder: str, image_folder: str) -> bool:
        folders = [split_name(f"{path}/").folders[::-1] for path in (f"{base}/{label_folder}", image_folder)]
        nearest = next(((ours, theirs) for ours, theirs in zip(*folders, strict=False) if ours != theirs), ("", ""))
        ours, theirs = map(_SPLIT.fullmatch, nearest)
        return bool(ours and theirs and ours[1].lower() != theirs[1].lower())

    def folder(path: str) -> str:
        return normalise(path).rpartition("/")[0]

    pairs = zip(truth.files[labels].tolist(), truth.names[labels].tolist(), image_paths, strict=True)
    crossed = [differ(truth.folder or folder(file), folder(name), folder(path)) for file, name, path in pairs]
    if crossed and all(crossed):
        raise OopError(
            f"The labels and the images are of different splits: {truth.files[labels[0]]} has only a file name in "
            f"common with {image_paths[0]}. If they do belong together, rename one of the two folders."
        )
    return np.array(crossed, bool)


def _check_extra_columns(truth: GroundTruth, rows: np.ndarray) -> None:
    """Refuse YOLO boxes followed by keypoints, or by two other numbers. They parse as polygons of one length."""
    lines = [outline.points().ravel() for outline in truth.objects.outlines[rows]]
    if len({len(line) for line in lines}) != 1:
        return
    values = np.array(lines)
    count, length = values.shape
    flags = values[:, 6::3]
    # A polygon may end on the image's edge, at 0 or 1, but never at 2.
    has_flags = length % 3 == 1 and np.isin(flags, (0, 1, 2)).all() and (flags.max() == 2 or flags.size > 8)
    if has_flags or (length > 6 and count > 2 and _are_keypoints(values).mean() >= 0.9):
        cause = "pose keypoints"
    elif 2 * np.count_nonzero(truth.objects.oriented) > len(truth.objects) and _start_with_boxes(values).mean() >= 0.8:
        cause = (
            "two numbers, such as a score and a track id, an angle, or pose keypoints "
            "(if they are polygons after all, end each with its first point again)"
        )
    else:
        return
    raise truth.refusal(rows[0], f"each line is not a polygon but a box followed by {cause}. {KEEP_THE_BOX}")


def _start_with_boxes(values: np.ndarray) -> np.ndarray:
    """Which rows can be a box and two more numbers: `cx cy w h` inside the image, or the corners of a rectangle."""
    if values.shape[1] == 6:
        centre, sides = values[:, :2], values[:, 2:4]
        return (np.abs(centre - 0.5) + sides / 2 < 0.55).all(axis=1)
    if values.shape[1] == 10:
        is_closed = (values[:, :2] == values[:, 8:]).all(axis=1)
        return _are_parallelograms(values[:, :8]) & ~is_closed
    return np.zeros(len(values), bool)


def _are_keypoints(values: np.ndarray) -> np.ndarray:
    """Which rows are `cx cy w h` and then points that belong to that box. Points at (0, 0) are not visible."""
    centre, sides, points = values[:, None, :2], values[:, None, 2:4], values[:, 4:].reshape(len(values), -1, 2)
    offsets = np.where(points.any(axis=2, keepdims=True), points - centre, 0) / np.maximum(sides, 1e-9)
    inside = (np.abs(offsets) < 0.55).all(axis=(1, 2))
    # A small polygon also lies inside the box that its first two points make when read as `cx cy w h`. But then its
    # second point is inside that box too, and the other points do not spread over it.
    spread, second_outside = (np.ptp(offsets, axis=1) > 0.6).all(axis=1), (np.abs(sides - centre) > sides).any((1, 2))
    return inside & (spread | second_outside) & ~(_are_parallelograms(values) if values.shape[1] == 8 else np.False_)


def _check_shifted_columns(truth: GroundTruth, rows: np.ndarray) -> None:
    """Refuse DOTA lines with an extra number before the corners, which pushes the last coordinate into the class."""
    classes, outlines = truth.objects.classes[rows], truth.objects.outlines[rows]
    if not len(rows) or not all(map(_NUMBERS.fullmatch, classes)):
        return
    if not all(isinstance(outline, Polygons) and len(outline.points()) == 4 for outline in outlines):
        return
    corners = np.array([outline.points().ravel() for outline in outlines])
    spilled = [float(re.sub(r"[^-\d].*", "", name)) for name in classes]
    shifted = np.column_stack([corners[:, 1:], spilled])
    signs = [
        all(" " in name for name in classes),
        _are_parallelograms(corners).mean() < 0.5,
        _are_parallelograms(shifted).mean() > 0.5,
    ]
    if sum(signs) >= 2:
        raise truth.refusal(
            rows[0],
            f"the class reads as {classes[0]!r}, which is a coordinate, so the columns are shifted. A class, "
            "frame or track id may come first, or a score last; DOTA has 8 coordinates and then the class.",
        )


def _are_parallelograms(corners: np.ndarray) -> np.ndarray:
    """For (N, 8) corners: whether the diagonals nearly share their midpoint."""
    a, b, c, d = corners.reshape(-1, 4, 2).transpose(1, 0, 2)
    return np.linalg.norm(a + c - b - d, axis=1) <= 0.15 * np.linalg.norm(a - c, axis=1)


def _check_units(truth: GroundTruth, angles: np.ndarray) -> None:
    upright = truth.objects.upright
    if truth.relative:
        for row in np.flatnonzero(((upright < LEAST_FRACTION) | (upright > MOST_FRACTION)).any(axis=1)):
            raise truth.refusal(row, "its coordinates are not fractions of the image's size, as YOLO's must be.")
    elif upright.max() < MOST_FRACTION and (upright % 1).any():
        raise truth.refusal(0, "every box is within two pixels of the corner; give pixels, not fractions of a size.")
    turns = np.abs(angles) / (2 * np.pi)
    large = np.flatnonzero(turns > 1.002)
    if 4 * len(large) > (turns > 0).sum():
        raise truth.refusal(
            large[0],
            f"{len(large):,} angles, such as {abs(angles[large[0]]):g}, are past a whole turn in radians, so they "
            "must be degrees. Convert them or, for COCO and tables, say so with --angle.",
        )


def _check_boxes_against_outlines(truth: GroundTruth, rows: np.ndarray) -> None:
    """Where a label has an oriented box and an outline, the outline must lie in the box, give or take."""
    wrong = []
    for row in rows:
        cx, cy, w, h, angle = truth.objects.boxes[row].tolist()
        points = (truth.objects.outlines[row].points() @ [1, 1j] - complex(cx, cy)) * np.exp(-1j * angle)
        if max(np.abs(points.real).max() - 0.75 * w, np.abs(points.imag).max() - 0.75 * h) > 2:
            wrong.append(row)
    if 4 * len(wrong) > len(rows):
        raise truth.refusal(
            wrong[0],
            f"{len(wrong) / len(rows):.0%} of the rotated boxes contradict their own polygons. A five-number box must "
            "start with its centre, not a corner, and --angle must be right; or remove the boxes, to use the polygons.",
        )
