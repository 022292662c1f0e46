"""Synthetic objects pasted on a view. Photos have few exact rectangles or crowded rows; aerial images have many."""

import cv2
import numpy as np

from oop_kernels.imaging.pixels import resize
from oop_workflows.training.object_outlines import Kind, Outline
from oop_workflows.truth.outlines import Polygons

_AROUND = np.linspace(0, 2 * np.pi, 32, endpoint=False)


def paste_shapes(
    canvas: np.ndarray, outlines: list[Outline], texture: np.ndarray, rng: np.random.Generator
) -> list[Outline]:
    """Draw on the square `canvas`, and return the outlines that can still be seen, old and new."""
    side = len(canvas)
    if rng.random() < 0.3:
        canvas[:], outlines = _paint(canvas, side, rng), []
    covered, pasted = np.zeros((side, side), np.uint8), []
    for _ in range(rng.integers(1, 5)):
        paint = _paint(texture, side, rng)
        for ring in _row(side, rng):
            mask = Polygons((ring,)).mask(side, side).view(np.uint8)
            if ring.min() >= 0 and ring.max() <= side and not (mask & covered).any():
                cv2.copyTo(paint, mask, canvas)
                covered |= mask
                pasted.append(Outline((ring,), Kind.FOUND))
    centres = [np.concatenate(one.rings).mean(0).astype(int).clip(0, side - 1) for one in outlines]
    return [one for one, (x, y) in zip(outlines, centres, strict=True) if not covered[y, x]] + pasted


def _paint(texture: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    """A random colour, with anything from none to much of a photo's pattern."""
    pattern = max(rng.uniform(-0.3, 0.7), 0)
    mix = np.c_[np.eye(3) * pattern, rng.uniform(0, 255, 3) * (1 - pattern)]
    return cv2.transform(resize(texture, side, side), mix)


def _row(side: int, rng: np.random.Generator) -> list[np.ndarray]:
    """One shape, between an ellipse and a rectangle, or several of them side by side."""
    length = np.exp(rng.uniform(np.log(16), np.log(0.7 * side)))
    width = max(length / np.exp(rng.uniform(0, 1.7)), 8)
    if rng.random() < 0.5:
        unit = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    else:
        circle = np.c_[np.cos(_AROUND), np.sin(_AROUND)]
        unit = np.sign(circle) * np.abs(circle) ** rng.uniform(0.3, 1.1)
    count = rng.integers(2, 8) if length < 110 and rng.random() < 0.4 else 1
    pitch, centre = width * rng.uniform(1.1, 1.6) + 2, rng.uniform(0.15, 0.85, 2) * side
    angle = rng.uniform(0, np.pi) if rng.random() < 0.8 else rng.integers(2) * np.pi / 2
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    rings = [unit * (length * rng.uniform(0.85, 1), width) / 2 + (0, pitch * place) for place in range(count)]
    return [(ring @ turn + centre).astype(np.float32) for ring in rings]
