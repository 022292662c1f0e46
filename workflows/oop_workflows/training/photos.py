"""From labelled images to training photos: one for each view that a run would search, with its outlines."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from oop_dist.decoding import Picture
from oop_dist.storage import Storage
from oop_kernels import geometry
from oop_kernels.proposer import Proposer
from oop_kernels.settings import Settings
from oop_kernels.views import View
from oop_workflows.training.outlines import Kind, Outline, inside_box, trace
from oop_workflows.training.views import ZOOM, Photo, visible_part
from oop_workflows.truth import Objects
from oop_workflows.truth.outlines import Polygons

# From an image and its labelled upright boxes, to an outline for each box and then those of the other objects.
Labeller = Callable[[np.ndarray, np.ndarray], list[Outline]]

_SURE = 0.5


def viewer(settings: Settings) -> Proposer:
    """A proposer whose views are a little larger than a run's, so that training can enlarge them and stay sharp."""
    return Proposer(replace(settings, scale=settings.effective_scale / ZOOM))


def photos_of(proposer: Proposer, picture: Picture, objects: Objects | None, label: Labeller) -> Iterator[Photo]:
    """`objects` is None for an image without ground truth."""
    given = [] if objects is None else [_outline(objects, row, picture.size) for row in range(len(objects))]
    shape_known = [] if objects is None else objects.oriented.tolist()
    for view in proposer.views(picture.rgb, picture.size):
        seen = [(part, known) for one, known in zip(given, shape_known, strict=True) if (part := _in_view(one, view))]
        points = [np.concatenate(part.rings) for part, _ in seen]
        guessed = label(view.rgb, geometry.as_rows([[*ring.min(0), *ring.max(0)] for ring in points], 4))
        outlines = [
            part if known else replace(guess, kind=part.kind)
            for (part, known), guess in zip(seen, guessed, strict=False)
        ]
        shapeless = [not (known or outline.masked) for (_, known), outline in zip(seen, outlines, strict=True)]
        encoded = cv2.imencode(".jpg", view.rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes()
        turnable = 2 * sum(shapeless) <= len(shapeless)
        yield Photo(encoded, outlines + guessed[len(seen) :], objects is not None, turnable)


def self_labeller(settings: Settings) -> Labeller:
    """What the starting model is sure of, and nobody labelled, stays an object instead of becoming background."""
    proposer = Proposer(Settings(top_k=30, model=settings.model))

    def label(rgb: np.ndarray, boxes: np.ndarray) -> list[Outline]:
        found = proposer(rgb)
        is_new = geometry.upright_iou_matrix(found.upright, boxes).max(1, initial=0) < 0.3
        rings = geometry.corners(found.boxes[is_new & (found.scores > _SURE)])
        return [*map(inside_box, boxes), *(Outline((ring,), Kind.FOUND, masked=False) for ring in rings)]

    return label


def remembering(label: Labeller, folder: Path) -> Labeller:
    """`label` with its answers kept in a folder, because a teacher is slow and training may start again."""

    def remembered(rgb: np.ndarray, boxes: np.ndarray) -> list[Outline]:
        path = folder / f"{hashlib.sha256(rgb.tobytes() + boxes.tobytes()).hexdigest()}.json"
        if not path.exists():
            rows = [([ring.tolist() for ring in one.rings], one.kind, one.masked) for one in label(rgb, boxes)]
            Storage().write(str(path), json.dumps(rows).encode())
        rows = json.loads(path.read_bytes())
        return [
            Outline(tuple(geometry.as_rows(ring, 2) for ring in rings), Kind(kind), masked)
            for rings, kind, masked in rows
        ]

    return remembered


def _outline(objects: Objects, row: int, size: tuple[int, int]) -> Outline:
    shape = objects.outlines[row]
    if shape is None:
        return Outline((geometry.corners(objects.boxes[row])[0],), masked=False)
    return Outline(shape.parts if isinstance(shape, Polygons) else trace(shape.mask(*size)))


def _in_view(outline: Outline, view: View) -> Outline | None:
    height, width = view.rgb.shape[:2]
    frame = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    return visible_part(outline, [view.points_to_working(ring) for ring in outline.rings], frame)
