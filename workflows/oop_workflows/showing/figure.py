"""The steps of the method on one image, after the paper's Figure 2."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from oop_dist.decoding import Picture
from oop_kernels import geometry
from oop_kernels.boxes.nms import survivors
from oop_kernels.imaging.pixels import resize
from oop_kernels.overlap import iou_matrix
from oop_kernels.pipeline import Maps, Stages, find_candidates
from oop_kernels.proposals import Proposals
from oop_kernels.proposer import Proposer
from oop_kernels.zoom.views import View
from oop_workflows.showing.drawing import Canvas, rank_colour, text_strip

_PATHS = 4
_GAP, _TITLE = 10, 15
_PAPER, _INK = (255, 255, 255), (32, 32, 32)
_CIRCLE = np.stack([np.cos(turn := np.linspace(0, 2 * np.pi, 48)), np.sin(turn)], axis=1)

Panel = tuple[str, np.ndarray]


def figure(
    picture: Picture, proposer: Proposer, long_side: int, title: str, result: Callable[[tuple[int, int]], np.ndarray]
) -> np.ndarray:
    """The cues and their likelihood above; the kernels' paths, and what `result` draws at a size, below."""
    stages, view = proposer.stages, next(proposer.views(picture.rgb, picture.size))
    maps = stages.maps(view.rgb)
    zoom = long_side / max(picture.size)
    size = max(round(picture.size[0] * zoom), 320), max(round(picture.size[1] * zoom), 32)
    count = len(stages.cue_names) + 1
    columns = math.ceil(count / math.ceil(count / 5))
    small_width = (2 * size[0] + _GAP * (2 - columns)) // columns
    small = small_width, max(round(size[1] * small_width / size[0]), 1)
    titles = [f"{name} (weight {weight:.2f})" for name, weight in zip(stages.cue_names, stages.weights, strict=True)]
    layers = [*maps.cues, maps.likelihood / max(float(maps.likelihood.max()), 1e-6)]
    panels = [
        (name, _heat(layer, maps, view, small)) for name, layer in zip([*titles, "likelihood"], layers, strict=True)
    ]

    grey = cv2.cvtColor(cv2.cvtColor(picture.rgb, cv2.COLOR_RGB2GRAY) // 2 + 16, cv2.COLOR_GRAY2RGB)
    climbs = Canvas(picture._replace(rgb=grey), size)
    _draw_paths(climbs, stages, maps, view)
    results = [("kernels climbing from their seeds (white)", climbs.pixels), (title, result(size))]
    return _compose([*(panels[start : start + columns] for start in range(0, count, columns)), results])


def _heat(layer: np.ndarray, maps: Maps, view: View, size: tuple[int, int]) -> np.ndarray:
    """A map in false colour. It may reach past the working image, which was padded to whole cells."""
    levels = (np.clip(layer, 0, 1) * 255).astype(np.uint8)
    levels = resize(levels, round(levels.shape[1] * maps.stride), round(levels.shape[0] * maps.stride))
    levels = resize(levels[: view.rgb.shape[0], : view.rgb.shape[1]], *size)
    return cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[:, :, ::-1]


def _draw_paths(canvas: Canvas, stages: Stages, maps: Maps, view: View) -> None:
    """Draw the search's path to each of a few good proposals, choosing Gaussian kernels that start far from them."""
    candidates, _ = find_candidates(stages, view)
    goals = view.to_full_size(candidates[survivors(candidates.boxes, candidates.scores, 0.1, _PATHS)])
    if not len(goals):
        return
    paths = stages.paths(maps, stages.seeds(maps))[:, :, :5]
    flat = paths.reshape(-1, 5)
    boxes = view.to_full_size(Proposals.from_kernels(flat, np.zeros(len(flat)))).boxes.reshape(paths.shape)
    for number, box in enumerate(goals.boxes):
        ious = iou_matrix(box, boxes.reshape(-1, 5)).reshape(paths.shape[:2])
        seed = (ious.max(axis=1) - ious[:, 0] / 4).argmax()
        path, colour = boxes[seed, : max(ious[seed].argmax(), 1) + 1], rank_colour(number)
        for share, step in zip(np.linspace(0.45, 1, len(path)), path, strict=True):
            canvas.line(_ellipse(step), tuple((np.multiply(colour, share)).astype(int).tolist()), 1)
        canvas.line(_ellipse(path[0]), _PAPER, 1)
        canvas.line(_ellipse(path[-1]), colour)
        canvas.line(path[:, :2], colour, closed=False)


def _ellipse(box: np.ndarray) -> np.ndarray:
    first, second, third, _ = geometry.corners(box)[0]
    return box[:2] + _CIRCLE @ np.stack([second - first, third - second]) / 2


def _compose(rows: list[list[Panel]]) -> np.ndarray:
    title_height = _TITLE + 7
    width = _GAP + max(sum(pixels.shape[1] + _GAP for _, pixels in row) for row in rows)
    height = _GAP + sum(title_height + len(row[0][1]) + _GAP for row in rows)
    sheet, y = np.full((height, width, 3), _PAPER, np.uint8), _GAP
    for row in rows:
        x = _GAP
        for title, pixels in row:
            for top, part in (
                (y, text_strip(title, _INK, _PAPER, _TITLE)[:, : pixels.shape[1]]),
                (y + title_height, pixels),
            ):
                sheet[top : top + len(part), x : x + part.shape[1]] = part
            x += pixels.shape[1] + _GAP
        y += title_height + len(row[0][1]) + _GAP
    return sheet
