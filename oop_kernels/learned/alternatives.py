"""Further boxes for the best objects, where people who label them would disagree with the network."""

from dataclasses import replace

import numpy as np

from oop_kernels import geometry
from oop_kernels.boxes.diversify import diversify
from oop_kernels.proposals import Proposals

_DISTINCT = ((0.3, 1), (0.5, 0.4), (0.7, 0))
# A zoomed image has more objects than one view does, but lines cost the square of their number.
_CANDIDATES_A_VIEW, _MOST_VIEWS = 2000, 6
_POOL = 20_000  # the best objects are sought among this many of a scene's candidates
# Factors for a box's length and width. Labels differ most in how much margin they leave, above all across text.
_MARGINS = np.array([(1, 0.8), (1.12, 1.15)], np.float32)
# Only boxes with this raw score join a line, and a line scores this share of its second best member.
_LEAST_JOINED, _LINE_SHARE = 0.35, 0.7


def with_alternatives(candidates: Proposals, count: int) -> Proposals:
    """The candidates; lines that join the `count` best of them end to end; and both with other margins."""
    count *= min(1 + len(candidates) // _CANDIDATES_A_VIEW, _MOST_VIEWS)
    pool = candidates
    if len(pool) > _POOL:
        pool = pool[np.sort(np.argpartition(-pool.scores, _POOL)[:_POOL])]
    taken, scores = diversify(pool.boxes, pool.scores, count, _DISTINCT)
    best = replace(pool[taken], scores=scores)
    lines = _lines(best[scores > _LEAST_JOINED])
    return Proposals.concatenate([candidates, lines, _with_other_margins(Proposals.concatenate([best, lines]))])


def _with_other_margins(found: Proposals) -> Proposals:
    boxes, upright = (np.tile(rows, (len(_MARGINS), 1)) for rows in (found.boxes, found.upright))
    factors = _MARGINS.repeat(len(found), axis=0)
    boxes[:, 2:4] *= factors
    across = np.sin(boxes[:, 4:]) ** 2
    growth = (factors * (1 - across) + factors[:, ::-1] * across - 1) * (upright[:, 2:] - upright[:, :2]) / 2
    # Just behind the box itself, which is then the one that marks the others down.
    return Proposals(
        geometry.le90(boxes), upright + np.hstack([-growth, growth]), np.tile(0.99 * found.scores, len(_MARGINS))
    )


def _lines(found: Proposals) -> Proposals:
    """One box for each run of long boxes of like width that lie end to end: the network finds words, not lines."""
    cx, cy, w, h, angle = found.boxes.T[:, :, None]
    dx, dy, cos, sin, width = cx.T - cx, cy.T - cy, np.cos(angle), np.sin(angle), (h + h.T) / 2
    gap = np.abs(dx * cos + dy * sin) - (w + w.T) / 2
    in_line = (w > 1.3 * h) & (np.abs(dy * cos - dx * sin) < 0.35 * width) & (np.abs(np.sin(angle - angle.T)) < 0.2)
    joined = in_line & (np.abs(h - h.T) < 0.4 * width) & (gap < width) & (gap > -np.minimum(w, w.T) / 2)
    if not joined.any():
        return Proposals.empty()
    line_of = np.arange(len(found))
    for first, second in np.argwhere(joined):
        line_of[line_of == line_of[second]] = line_of[first]
    lines = [found[line_of == line] for line in np.flatnonzero(np.bincount(line_of) > 1)]
    boxes = geometry.min_area_boxes(line.corners().reshape(-1, 2) for line in lines)
    boxes[:, 3] = [line.boxes[:, 3].mean() for line in lines]
    upright = [(*line.upright[:, :2].min(0), *line.upright[:, 2:].max(0)) for line in lines]
    return Proposals(
        geometry.le90(boxes), np.array(upright), _LINE_SHARE * np.array([line.scores[1] for line in lines])
    )
