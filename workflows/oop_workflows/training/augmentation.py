"""Random training views: photos cropped, zoomed, turned, flipped, recoloured and tiled, with their objects."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

import cv2
import numpy as np

from oop_kernels.geometry import corners
from oop_kernels.imaging.pixels import resize
from oop_kernels.learned import layout
from oop_workflows.training.object_outlines import Outline, clip_polygon, visible_part
from oop_workflows.training.synthetic_shapes import paste_shapes
from oop_workflows.training.training_photos import Photo

SIDE = 416
# An object whose mean side in a view is under this many pixels is not a box target; only the density counts it.
SMALLEST_TAUGHT = 7


class TrainingView(NamedTuple):
    """One input of the network. Its fields are as in `Photo`, in the pixels of `rgb`."""

    rgb: np.ndarray
    outlines: list[Outline]
    counted: np.ndarray
    has_labels: bool
    searched: bool


def random_view(photos: Sequence[Photo], rng: np.random.Generator) -> TrainingView:
    """Draw a square view of one photo of a set, or a mosaic of four."""
    photo = _draw(photos, rng)
    if rng.random() < (0.1 if photo.object_side else 0.2):
        return _mosaic(photos, rng)
    view = _place(photo, np.array([SIDE, SIDE]), _draw_zoom(photo, rng), rng)
    if photo.has_labels or rng.random() > 0.2:
        return view
    outlines = paste_shapes(view.rgb, view.outlines, _draw(photos, rng).rgb(), rng)
    blurred = cv2.GaussianBlur(view.rgb, (0, 0), rng.uniform(0.3, 1.2))
    return view._replace(rgb=blurred, outlines=outlines, counted=view.counted[:0])


def _draw(photos: Sequence[Photo], rng: np.random.Generator) -> Photo:
    return photos[int(rng.integers(len(photos)))]


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _draw_zoom(photo: Photo, rng: np.random.Generator) -> float:
    """Draw a random zoom, in view pixels per stored pixel: about that of a run's first view, or a close-up."""
    if not photo.object_side:
        return photo.zoom * (_log_uniform(1.3, 2.6, rng) if rng.random() < 0.1 else _log_uniform(0.65, 1.45, rng))
    if rng.random() < 0.4:
        return photo.zoom * _log_uniform(0.55, 1.4, rng)
    return float(np.clip(_log_uniform(14, 64, rng) / photo.object_side, 0.6 * photo.zoom, max(2.2, photo.zoom)))


def _mosaic(photos: Sequence[Photo], rng: np.random.Generator) -> TrainingView:
    """Show four random photos at once, for small and crowded objects."""
    xs, ys = ([0, int(cut), SIDE] for cut in rng.integers(SIDE * 3 // 8, SIDE * 5 // 8, 2))
    rgb, outlines, counted, searched = np.empty((SIDE, SIDE, 3), np.uint8), [], [], True
    for (left, right), (top, bottom) in product(pairwise(xs), pairwise(ys)):
        photo = _draw(photos, rng)
        cell = _place(photo, np.array([right - left, bottom - top]), 0.65 * _draw_zoom(photo, rng), rng)
        rgb[top:bottom, left:right] = cell.rgb
        outlines += [outline.moved(1, np.array([left, top])) for outline in cell.outlines]
        counted.append(cell.counted + np.array([left, top, 0]))
        searched &= cell.searched
    return TrainingView(rgb, outlines, np.concatenate(counted), cell.has_labels, searched)


def _place(photo: Photo, size: np.ndarray, zoom: float, rng: np.random.Generator) -> TrainingView:
    """Show part of a photo at about `zoom` on a canvas of this width and height."""
    turned = photo.turnable and rng.random() < 0.5
    zooms = zoom * np.exp(rng.uniform(-0.08, 0.08, 2) + 0.08 * turned)
    # A turned window fits only in a crop that is larger than itself.
    rgb, zooms, origin = _crop(photo, size * (1.5 if turned else 1.15) / zoom, zooms, rng)
    cropped = np.array(rgb.shape[1::-1])
    matrix, window = _turned_window(cropped, rng) if turned else (np.eye(2), np.array([*cropped / 2, *cropped, 0]))
    frame = corners(window)[0] @ matrix.T
    if rng.random() < 0.5:
        matrix, frame = matrix * [[-1], [1]], frame[::-1] * [-1, 1]
    low, high = frame.min(0), frame.max(0)
    # A photo at run time starts at the canvas's corner, so often do that.
    offset = np.round((size - (high - low)) * (rng.random(2) * 1.4 - 0.3).clip(0, 1) - low)
    region = clip_polygon((frame + offset).astype(np.float32), corners([*size / 2, *size, 0])[0])
    canvas = _render(rgb, np.c_[matrix, offset], frame + offset, size, rng)
    if len(region) < 3:
        return TrainingView(canvas, [], photo.counted[:0], photo.has_labels, photo.searched)

    to_canvas = (matrix * zooms).T
    shift, mean_zoom = offset - origin @ to_canvas, math.sqrt(zooms.prod())
    # Of a photo's thousands of objects, only those that can reach into the view are worth moving and cutting.
    centres = (photo.bounds[:, :2] + photo.bounds[:, 2:]) / 2 @ to_canvas + shift
    reach = np.hypot(*(photo.bounds[:, 2:] - photo.bounds[:, :2]).T)[:, None] * zooms.max() / 2
    near = ((centres > -reach) & (centres < size + reach)).all(1) & (photo.sides * mean_zoom >= SMALLEST_TAUGHT)
    parts = (visible_part(photo.outlines[row].moved(to_canvas, shift), region) for row in np.flatnonzero(near))
    counted = np.c_[photo.counted[:, :2] @ to_canvas + shift, photo.counted[:, 2] * mean_zoom]
    counted = counted[_inside(counted[:, :2], region)]
    return TrainingView(canvas, [part for part in parts if part], counted, photo.has_labels, photo.searched)


def _crop(
    photo: Photo, size: np.ndarray, zooms: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut out up to `size` stored pixels and resize them. Return the pixels, the exact zooms and the crop's corner."""
    centre = rng.random(2) * photo.size
    if photo.object_side and len(photo.counted) and rng.random() < 0.7:
        centre = photo.counted[rng.integers(len(photo.counted)), :2] + rng.uniform(-0.25, 0.25, 2) * size
    reduction = next((factor for factor in (8, 4, 2) if factor * zooms.max() <= 1), 1)
    rgb = photo.rgb(reduction)
    decoded = np.array(rgb.shape[1::-1])
    extent = np.minimum(np.ceil(size / reduction), decoded).astype(int)
    left, top = corner = np.clip(centre / reduction - extent / 2, 0, decoded - extent).astype(int)
    resized = np.maximum(np.round(extent * reduction * zooms), 2).astype(int)
    rgb = resize(rgb[top : top + extent[1], left : left + extent[0]], *resized.tolist())
    return rgb, resized / (extent * reduction), corner * reduction


def _render(
    rgb: np.ndarray, affine: np.ndarray, frame: np.ndarray, size: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Warp and recolour an image onto a canvas, and paint all that is outside the convex `frame` in one colour."""
    # OpenCV puts a pixel's centre, not its corner, at whole coordinates.
    to_indices = np.c_[affine[:, :2], affine @ [0.5, 0.5, 1] - 0.5]
    image = _recolour(cv2.warpAffine(rgb, to_indices, size.tolist(), borderMode=cv2.BORDER_REPLICATE), rng)
    visible = np.zeros(image.shape[:2], np.uint8)
    cv2.fillConvexPoly(visible, np.round((frame - 0.5) * 16).astype(np.int32), 1, shift=4)
    canvas = np.empty_like(image)
    colour = cv2.mean(image, visible)[:3] if rng.random() < 0.5 else layout.PADDING_COLOUR
    cv2.rectangle(canvas, (0, 0), size.tolist(), colour, cv2.FILLED)
    cv2.copyTo(image, visible, canvas)
    return canvas


def _inside(points: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Whether each of (n, 2) points lies in a convex, clockwise polygon."""
    edges, offsets = np.roll(region, -1, 0) - region, points[:, None] - region
    return (edges[:, 0] * offsets[..., 1] - edges[:, 1] * offsets[..., 0] >= -1e-3).all(1)


def _turned_window(size: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw a rotation matrix, and an oriented box inside a photo of this size to show.

    The box's angle is independent of the rotation, so the network cannot read the rotation off the frame.
    """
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
