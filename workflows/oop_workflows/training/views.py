"""Random training views: photos turned, scaled, flipped, recoloured and tiled, with their outlines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from oop_kernels.geometry import corners
from oop_kernels.jit import kernel
from oop_kernels.learned import layout
from oop_kernels.pixels import resize
from oop_workflows.training.outlines import Kind, Outline
from oop_workflows.training.shapes import paste_shapes

SIDE = 416
ZOOM = layout.WORKING_SIDE / 500  # from a stored photo to the size at which it is searched


@dataclass(frozen=True)
class Photo:
    """A photo at about the size at which it is searched, kept encoded so that thousands fit in memory."""

    encoded: bytes
    outlines: Sequence[Outline]
    has_labels: bool
    turnable: bool = True  # an upright box alone says too little about a turned object

    def rgb(self) -> np.ndarray:
        return np.asarray(cv2.imdecode(np.frombuffer(self.encoded, np.uint8), cv2.IMREAD_COLOR_RGB))


def random_view(photos: Sequence[Photo], rng: np.random.Generator) -> tuple[np.ndarray, list[Outline], bool]:
    """A square image, its outlines, and whether its labelled objects are all marked."""
    first = photos[int(rng.integers(len(photos)))]
    if rng.random() < 0.78:
        zooms = (1.3, 2.6) if rng.random() < 0.1 else (0.65, 1.45)
        canvas, outlines = _place(first, np.array([SIDE, SIDE]), zooms, rng)
        if not first.has_labels and rng.random() < 0.4:
            outlines = paste_shapes(canvas, outlines, photos[int(rng.integers(len(photos)))].rgb(), rng)
            canvas = cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.3, 1.2))
        return canvas, outlines, first.has_labels
    # Four small photos, for small and crowded objects.
    x, y = rng.integers(SIDE * 3 // 8, SIDE * 5 // 8, 2)
    canvas, outlines = np.empty((SIDE, SIDE, 3), np.uint8), []
    for left, top, right, bottom in ((0, 0, x, y), (x, 0, SIDE, y), (0, y, x, SIDE), (x, y, SIDE, SIDE)):
        while (photo := photos[int(rng.integers(len(photos)))]).has_labels != first.has_labels:
            pass
        canvas[top:bottom, left:right], placed = _place(photo, np.array([right - left, bottom - top]), (0.45, 0.9), rng)
        outlines += [
            replace(one, rings=tuple(ring + np.array([left, top], np.float32) for ring in one.rings)) for one in placed
        ]
    return canvas, outlines, first.has_labels


def _place(
    photo: Photo, size: np.ndarray, zooms: tuple[float, float], rng: np.random.Generator
) -> tuple[np.ndarray, list[Outline]]:
    rgb = photo.rgb()
    stored = np.array(rgb.shape[1::-1])
    turned = photo.turnable and rng.random() < 0.5
    zoom = ZOOM * np.exp(rng.uniform(*np.log(zooms)) + rng.uniform(-0.08, 0.08, 2) + 0.08 * turned)
    resized = np.maximum(np.round(stored * zoom), 1).astype(int)
    rgb = resize(rgb, *resized.tolist())
    matrix, window = _turned_window(resized, rng) if turned else (np.eye(2), np.array([*resized / 2, *resized, 0]))
    if rng.random() < 0.5:
        matrix = matrix * [[-1], [1]]
    frame = corners(window)[0] @ matrix.T
    low, high = frame.min(0), frame.max(0)
    # A photo at run time starts at the canvas's corner, so often do that.
    offset = np.round((size - (high - low)) * (rng.random(2) * 1.4 - 0.3).clip(0, 1) - low)
    frame += offset

    to_indices = np.c_[matrix, offset + matrix @ [0.5, 0.5] - 0.5]
    image = _recolour(cv2.warpAffine(rgb, to_indices, size.tolist(), borderMode=cv2.BORDER_REPLICATE), rng)
    visible = np.zeros(image.shape[:2], np.uint8)
    cv2.fillConvexPoly(visible, np.round((frame - 0.5) * 16).astype(np.int32), 1, shift=4)
    canvas = np.empty_like(image)
    colour = cv2.mean(image, visible)[:3] if rng.random() < 0.5 else layout.PADDING_COLOUR
    cv2.rectangle(canvas, (0, 0), size.tolist(), colour, cv2.FILLED)
    cv2.copyTo(image, visible, canvas)

    bounds = corners([*size / 2, *size, 0])[0]
    region = _clip((frame if np.linalg.det(matrix) > 0 else frame[::-1]).astype(np.float32), bounds)
    to_canvas, shift = (matrix * (resized / stored)).T.astype(np.float32), offset.astype(np.float32)
    moved = (visible_part(one, [ring @ to_canvas + shift for ring in one.rings], region) for one in photo.outlines)
    return canvas, [outline for outline in moved if outline]


def _turned_window(size: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A rotation, and a box inside the photo to show. Its angle is unrelated to the rotation, so gives nothing away."""
    angle = rng.uniform(-np.pi, np.pi)
    tilt = (rng.uniform(0, np.pi) if rng.random() < 0.5 else 0) - angle
    cos, sin = abs(np.cos(tilt)), abs(np.sin(tilt))
    shapes = np.c_[np.exp(rng.uniform(-0.4, 0.4, 3)), np.ones(3)]
    spans = shapes @ [[cos, sin], [sin, cos]]
    fits = (size / spans).min(1)
    best = (fits**2 * shapes[:, 0]).argmax()
    centre = size / 2 + (size - spans[best] * fits[best]) * rng.uniform(-0.5, 0.5, 2)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return rotation, np.array([*centre, *shapes[best] * fits[best], tilt])


def _recolour(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    grey = np.tile([0.3, 0.59, 0.11], (3, 1))
    colourless = rng.random() < 0.12
    mix = grey if colourless else grey + (np.eye(3) - grey + rng.normal(0, 0.06, (3, 3))) * rng.uniform(0.6, 1.3)
    contrast = np.exp(rng.uniform(-0.4, 0.25))
    if colourless and rng.random() < 0.25:
        contrast = -contrast  # as in a thermal image
    if rng.random() < 0.12:
        rgb = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.6, 1.8))
    return cv2.transform(rgb, np.c_[mix * contrast, np.full(3, 115 * (1 - contrast) + rng.uniform(-25, 25))])


def visible_part(outline: Outline, rings: list[np.ndarray], region: np.ndarray) -> Outline | None:
    """The outline whose `rings` are given anew, cut to a convex, clockwise region; None if too little is left."""
    shown = tuple(clipped for ring in rings if len(clipped := _clip(ring, region)))
    area = sum(map(cv2.contourArea, shown))
    if area < 16:
        return None
    is_scrap = area < 0.3 * sum(map(cv2.contourArea, rings))
    return Outline(shown, Kind.PART if is_scrap else outline.kind, outline.masked)


@kernel
def _clip(ring: np.ndarray, region: np.ndarray) -> np.ndarray:
    """The part of a polygon inside a convex, clockwise one (Sutherland and Hodgman)."""
    for side in range(len(region)):
        start, edge = region[side - 1], region[side] - region[side - 1]
        # The slack keeps an object that only touches the photo's frame whole.
        depth = (
            (ring[:, 1] - start[1]) * edge[0] - (ring[:, 0] - start[0]) * edge[1] + 0.01 * np.hypot(edge[0], edge[1])
        )
        kept, count = np.empty((2 * len(ring), 2), np.float32), 0
        for i in range(len(ring)):
            if (depth[i] >= 0) != (depth[i - 1] >= 0):
                share = depth[i] / (depth[i] - depth[i - 1])
                for axis in range(2):
                    kept[count, axis] = ring[i, axis] + share * (ring[i - 1, axis] - ring[i, axis])
                count += 1
            if depth[i] >= 0:
                kept[count, 0], kept[count, 1] = ring[i, 0], ring[i, 1]
                count += 1
        ring = kept[:count]
    return ring
