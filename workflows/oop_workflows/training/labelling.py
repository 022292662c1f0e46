"""Complete a photo's labels with a model: shapes for upright boxes, and the objects that nobody labelled."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from oop_dist.storage import Storage
from oop_kernels import geometry
from oop_kernels.imaging.pixels import resize
from oop_kernels.proposer import Proposer
from oop_kernels.settings import Settings
from oop_workflows.training.image_sets import ImageSet, Labels
from oop_workflows.training.object_outlines import Kind, Outline, inside_box, upright_boxes
from oop_workflows.training.training_photos import Photo

# Takes an RGB image, (n, 4) upright boxes, and whether to search for other objects.
# Returns an outline for each box, followed by those of the other objects.
Labeller = Callable[[np.ndarray, np.ndarray, bool], list[Outline]]

_CONFIDENT_SCORE = 0.5
# The teacher's masks have 256 cells a side, too few for the objects of a larger image.
_LARGEST_WHOLE_SIDE, _TILE_SIDE, _TILE_MARGIN = 640, 384, 24
_MOST_BOXES_AT_ONCE = 80


class PhotoLabeller:
    """Adds model-labelled outlines to photos, by the teacher if there is one and else by the starting model."""

    def __init__(self, start: Settings, teacher: Labeller | None) -> None:
        self._proposer = Proposer(Settings(top_k=30, model=start.model, zoom=False))
        self._teacher = teacher

    def __call__(self, photo: Photo, image_set: ImageSet) -> Photo:
        """Return the photo as it is trained on, given what the labels of its set cover."""
        rgb, given = photo.rgb(), list(photo.outlines)
        complete = image_set.labels == Labels.COMPLETE
        # The pixels decide which photos are searched, so the choice is the same on every start.
        search = not complete and hashlib.sha256(photo.encoded).digest()[0] < 256 * image_set.search
        if image_set.add_confident_boxes:
            given += [replace(one, kind=Kind.LABELLED) for one in self._confident(rgb, photo.bounds)]
        if self._teacher:
            given, others = ask_teacher(self._teacher, rgb, given, search)
        else:
            boxes = upright_boxes(given)
            given = [_with_shape(one, inside_box(box)) for one, box in zip(given, boxes, strict=True)]
            others = self._confident(rgb, boxes) if search else []
        turnable = 2 * sum(one.upright_only for one in given) <= len(given)
        has_labels = photo.has_labels and image_set.labels != Labels.EXTRA
        if not has_labels:
            given = [replace(one, kind=max(one.kind, Kind.FOUND)) for one in given]
        searched = complete or search
        return replace(photo, outlines=given + others, has_labels=has_labels, searched=searched, turnable=turnable)

    def _confident(self, rgb: np.ndarray, known: np.ndarray) -> list[Outline]:
        """Return the starting model's confident boxes that match none of the `known` upright boxes."""
        found = self._proposer(rgb)
        is_new = geometry.upright_iou_matrix(found.upright, known).max(1, initial=0) < 0.3
        rings = geometry.corners(found.boxes[is_new & (found.scores > _CONFIDENT_SCORE)])
        return [Outline((ring,), Kind.FOUND, masked=False) for ring in rings]


def ask_teacher(
    teacher: Labeller, rgb: np.ndarray, given: list[Outline], search: bool
) -> tuple[list[Outline], list[Outline]]:
    """Return the given outlines with masks in place of upright boxes, and the other objects if `search` is set.

    A large or crowded image is outlined in tiles, and searched once, shrunken.
    """
    size, boxes = np.array(rgb.shape[1::-1]), upright_boxes(given)
    pending = np.flatnonzero([one.upright_only for one in given])
    if not (search or len(pending)):
        return given, []
    if size.max() <= _LARGEST_WHOLE_SIDE and len(given) <= _MOST_BOXES_AT_ONCE:
        answer = teacher(rgb, boxes, search)
        return list(map(_with_shape, given, answer)), answer[len(given) :]

    shaped = list(given)
    tiles = (boxes[pending, :2] + boxes[pending, 2:]) / 2 // _TILE_SIDE
    for tile in np.unique(tiles, axis=0):
        rows = pending[(tiles == tile).all(1)]
        # The crop grows past its tile to hold every box whole.
        low = np.minimum(boxes[rows, :2].min(0) - _TILE_MARGIN, tile * _TILE_SIDE).clip(0).astype(int)
        high = np.maximum(boxes[rows, 2:].max(0) + _TILE_MARGIN, (tile + 1) * _TILE_SIDE).astype(int)
        crop = np.ascontiguousarray(rgb[low[1] : high[1], low[0] : high[0]])
        for some in np.array_split(rows, -(-len(rows) // _MOST_BOXES_AT_ONCE)):
            masks = teacher(crop, (boxes[some] - np.tile(low, 2)).astype(np.float32), False)
            for row, mask in zip(some, masks, strict=True):
                shaped[row] = _with_shape(given[row], mask.moved(1, low))
    return shaped, _search_shrunken(teacher, rgb, boxes) if search else []


def _search_shrunken(teacher: Labeller, rgb: np.ndarray, boxes: np.ndarray) -> list[Outline]:
    size = np.array(rgb.shape[1::-1])
    small = np.maximum(np.round(size * min(_LARGEST_WHOLE_SIDE / size.max(), 1)), 1).astype(int)
    largest = boxes[np.argsort(-(boxes[:, 2:] - boxes[:, :2]).prod(1), kind="stable")[: _MOST_BOXES_AT_ONCE // 2]]
    answer = teacher(resize(rgb, *small.tolist()), (largest * np.tile(small / size, 2)).astype(np.float32), True)
    others = [one.moved(np.diag(size / small), 0) for one in answer[len(largest) :]]
    # The teacher was told only of the largest labelled objects, so it may have found the rest again.
    overlaps = geometry.upright_iou_matrix(upright_boxes(others), boxes).max(1, initial=0)
    return [one for one, overlap in zip(others, overlaps, strict=True) if overlap < 0.5]


def _with_shape(labelled: Outline, guess: Outline) -> Outline:
    """The label with the guessed outline if it is only an upright box. Any other label already has a shape."""
    return replace(guess, kind=labelled.kind) if labelled.upright_only else labelled


def cached(teacher: Labeller, folder: Path) -> Labeller:
    """Keep the teacher's answers in a folder, because it is slow and training may start again."""

    def ask(rgb: np.ndarray, boxes: np.ndarray, search: bool) -> list[Outline]:
        question = rgb.tobytes() + boxes.tobytes() + repr((rgb.shape, search)).encode()
        path = folder / f"{hashlib.sha256(question).hexdigest()}.json"
        if not path.exists():
            answer = teacher(rgb, boxes, search)
            rows = [([ring.tolist() for ring in one.rings], one.kind, one.masked, one.upright_only) for one in answer]
            Storage().write(str(path), json.dumps(rows).encode())
        return [
            Outline(tuple(geometry.as_rows(ring, 2) for ring in rings), Kind(kind), *flags)
            for rings, kind, *flags in json.loads(path.read_bytes())
        ]

    return ask
