"""Hosang et al.'s protocol: match objects with proposals one to one, and keep recall as counts that add up."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from oop_kernels import geometry
from oop_kernels.boxes.box_index import BoxIndex, build_index, find_overlapping
from oop_kernels.errors import UsageError
from oop_kernels.jit import compiled
from oop_kernels.overlap import box_table, iou

ALL = 2**31 - 1
BUDGETS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000, ALL)
THRESHOLDS = tuple(round(0.5 + step / 40, 3) for step in range(21))
# An IoU that equals a threshold reaches it, even after rounding to float32.
_REACHED_AT = np.array(THRESHOLDS) - 1e-6
_HIT_IOU = _REACHED_AT[0]
_UPRIGHT = np.empty((6, 0))
# With more objects than this in an image, a spatial index is quicker than trying every pair.
_MOST_UNINDEXED = 1000
_NO_INDEX = BoxIndex(np.empty((0, 4), np.float32), np.empty((0, 2), np.int64), *np.empty((2, 0), np.int64))


class Overlaps(NamedTuple):
    """How well each object is covered by the first proposals of its image.

    Attributes:
        matched: (objects, budgets) IoU with the proposal that it was given, or 0.
        best: (objects, budgets) highest IoU with any proposal, shared or not.
        nearest: (objects,) rank of the proposal with the highest IoU within the last budget, or -1.
    """

    matched: np.ndarray
    best: np.ndarray
    nearest: np.ndarray

    def select(self, objects: np.ndarray | slice) -> "Overlaps":
        return Overlaps(*(column[objects] for column in self))


def match(truth: np.ndarray, proposals: np.ndarray, budgets: ArrayLike = BUDGETS) -> Overlaps:
    """Match one image's objects with its ranked proposals, greedily by highest IoU, anew for each rising budget.

    Boxes are all (N, 4) upright or all (N, 5) oriented.

    >>> objects = np.array([[0, 0, 10, 10], [0, 0, 10, 8]])
    >>> match(objects, np.array([[0, 0, 10, 10], [0, 0, 10, 4]]), budgets=[1, 2]).matched.tolist()
    [[1.0, 1.0], [0.0, 0.5]]
    """
    return pair_scored(truth, [[0, len(truth)]], proposals, [[0, len(proposals)]], None, budgets)[0]


def pair_scored(
    truth: np.ndarray,
    truth_spans: ArrayLike,
    proposals: np.ndarray,
    proposal_spans: ArrayLike,
    scores: np.ndarray | None,
    budgets: ArrayLike = BUDGETS,
) -> tuple[Overlaps, np.ndarray]:
    """`match` for many images, and the row of the object that each proposal hits, or -1 (empty without `scores`).

    Spans are (images, 2): each image's first row and the row past its last.

    Hits follow COCO: from the highest score down, each proposal takes the free object with the highest IoU, if that is
    at least 0.5. Raising a score threshold changes no earlier match, so one pass is exact for every threshold.
    """
    columns = np.shape(truth)[-1]
    if columns not in (4, 5):
        raise UsageError(f"Expected ground truth of shape (N, 4) or (N, 5), not {np.shape(truth)}.")
    budgets = np.array(budgets, np.int64)
    shape = (len(truth), len(budgets))
    overlaps = Overlaps(np.zeros(shape, np.float32), np.zeros(shape, np.float32), np.full(len(truth), -1, np.int32))
    spans = np.column_stack([np.reshape(truth_spans, (-1, 2)), np.reshape(proposal_spans, (-1, 2))]).astype(np.int64)
    scores = np.array(() if scores is None else scores, np.float32)
    taken = np.full(len(scores), -1, np.int32)
    spans[:, 3] = np.minimum(spans[:, 3], spans[:, 2] + budgets[-1])
    (truth_bounds, truth_table), (bounds, table) = _prepare(truth, columns), _prepare(proposals, columns)
    for first, stop, top, end in spans[spans[:, 3] > spans[:, 2]].tolist():
        index = build_index(bounds[:, top:end].T.copy()) if stop - first > _MOST_UNINDEXED else _NO_INDEX
        pairs = _overlapping(index, truth_bounds, truth_table, first, stop, bounds, table, top, end)
        _match_image(*pairs, first, top, end, budgets, *overlaps, scores, taken)
    return overlaps, taken


@dataclass(frozen=True, eq=False)
class RecallStats:
    """Recall at each of `BUDGETS`, the numbers of proposals. Add those of separate images with `+`; NaN if empty."""

    objects: int
    hits: np.ndarray  # (budgets, thresholds)
    area: np.ndarray  # Twice the area under recall from IoU 0.5 to 1, exactly.
    best: np.ndarray

    @classmethod
    def empty(cls) -> "RecallStats":
        return cls(0, np.zeros((len(BUDGETS), len(THRESHOLDS)), np.int64), *np.zeros((2, len(BUDGETS))))

    @classmethod
    def of(cls, overlaps: Overlaps) -> "RecallStats":
        return cls.by_group(overlaps, np.zeros(len(overlaps.matched), np.int64), 1)[0]

    @classmethod
    def by_group(cls, overlaps: Overlaps, groups: np.ndarray, count: int) -> list["RecallStats"]:
        """The statistics of each group from 0 to `count - 1`, given each object's group."""
        matched, budgets, levels = overlaps.matched.astype(np.float64), len(BUDGETS), len(THRESHOLDS) + 1
        cells = (groups[:, None] * budgets + np.arange(budgets)).ravel()
        reached = np.searchsorted(_REACHED_AT, matched.ravel(), side="right")
        histogram = np.bincount(cells * levels + reached, minlength=count * budgets * levels)
        hits = histogram.reshape(count, budgets, levels)[:, :, :0:-1].cumsum(axis=2)[:, :, ::-1]
        area, best = (
            np.bincount(cells, values.ravel(), count * budgets).reshape(count, budgets)
            for values in (np.maximum(2 * matched - 1, 0), overlaps.best)
        )
        return list(map(cls, np.bincount(groups, minlength=count).tolist(), hits, area, best))

    def __add__(self, other: "RecallStats") -> "RecallStats":
        return RecallStats(
            self.objects + other.objects, self.hits + other.hits, self.area + other.area, self.best + other.best
        )

    def recall(self, budget: int, iou: float = 0.5) -> float:
        """The share of objects matched at `iou` (one of `THRESHOLDS`) by the best `budget` proposals (of `BUDGETS`)."""
        return self._mean(self.hits[BUDGETS.index(budget), THRESHOLDS.index(iou)])

    def ar(self, budget: int) -> float:
        """Average recall over IoU 0.5 to 1, with the best `budget` proposals of each image (one of `BUDGETS`)."""
        return self._mean(self.area[BUDGETS.index(budget)])

    def mean_best_overlap(self, budget: int) -> float:
        """The mean of each object's highest IoU with any of the best `budget` proposals."""
        return self._mean(self.best[BUDGETS.index(budget)])

    def _mean(self, total: float) -> float:
        return float(total / self.objects) if self.objects else float("nan")


def _prepare(boxes: np.ndarray, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """(4, N) upright bounds, and the table for rotated IoU if the boxes are oriented."""
    boxes = geometry.as_rows(boxes, columns)
    if columns == 4:
        return boxes.T.copy(), _UPRIGHT
    return geometry.hull(boxes).T.copy(), box_table(boxes)


@compiled
def _match_image(
    starts: np.ndarray,
    ranks: np.ndarray,
    ious: np.ndarray,
    first: int,
    top: int,
    end: int,
    budgets: np.ndarray,
    matched: np.ndarray,
    best: np.ndarray,
    nearest: np.ndarray,
    scores: np.ndarray,
    taken: np.ndarray,
) -> None:
    for column, budget in enumerate(budgets):
        repeated = column > 0 and budgets[column - 1] >= end - top
        if not repeated:
            _, given, closest, closest_rank = _assign(starts, ranks, ious, ious, 0.0, min(budget, end - top))
        for row in range(len(starts) - 1):
            matched[first + row, column], best[first + row, column] = given[row], closest[row]
            nearest[first + row] = closest_rank[row]
    if len(scores):
        merits = np.where(ious >= _HIT_IOU, scores[top:end][ranks], np.float32(-np.inf))
        for rank, row in enumerate(_assign(starts, ranks, ious, merits, -np.inf, end - top)[0]):
            if row >= 0:
                taken[top + rank] = first + row


@compiled
def _overlapping(
    index: BoxIndex,
    truth_bounds: np.ndarray,
    truth_table: np.ndarray,
    first: int,
    stop: int,
    bounds: np.ndarray,
    table: np.ndarray,
    top: int,
    end: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sparse IoU matrix: for each object, from `starts`, the ranks and IoUs of the proposals that touch it."""
    count, oriented = end - top, truth_table.shape[1] > 0
    x1, y1, x2, y2 = bounds[0, top:end], bounds[1, top:end], bounds[2, top:end], bounds[3, top:end]
    near, leaves = np.arange(count), np.empty(len(index.order), np.int64)
    starts, shared = np.zeros(stop - first + 1, np.int64), np.empty(count, np.float32)
    ranks, ious = np.empty(4 * count, np.int32), np.empty(4 * count, np.float32)
    used, zero = 0, np.float32(0)
    for row in range(first, stop):
        if used + count > len(ranks):
            ranks, ious = np.concatenate((ranks, ranks)), np.concatenate((ious, ious))
        left, upper = truth_bounds[0, row], truth_bounds[1, row]
        right, lower = truth_bounds[2, row], truth_bounds[3, row]
        if len(index.order):
            near = np.sort(index.order[leaves[: find_overlapping(index, left, upper, right, lower, leaves)]])
            x1, y1, x2, y2 = bounds[0][top + near], bounds[1][top + near], bounds[2][top + near], bounds[3][top + near]
        for at in range(len(near)):
            width = max(min(right, x2[at]) - max(left, x1[at]), zero)
            shared[at] = width * max(min(lower, y2[at]) - max(upper, y1[at]), zero)
        area = np.float64(right - left) * (lower - upper)
        for at in range(len(near)):
            if shared[at] > 0:
                ranks[used] = near[at]
                if oriented:
                    ious[used] = iou(truth_table, row, table, top + near[at])
                else:
                    ious[used] = shared[at] / (area + (x2[at] - x1[at]) * (y2[at] - y1[at]) - shared[at])
                used += 1
        starts[row - first + 1] = used
    return starts, ranks[:used], ious[:used]


@compiled
def _assign(
    starts: np.ndarray, ranks: np.ndarray, ious: np.ndarray, merits: np.ndarray, no_merit: float, budget: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Greedy matching with no sort: each object takes the proposal of most merit that no other holds at a higher IoU.

    An object that loses its proposal chooses again. This ends at the one stable matching, which is the greedy one.
    Ties go to the earlier object, then the earlier proposal.

    Returns:
        Each proposal's object or -1, and each object's IoU. If the merits are the IoUs, the last two are each object's
        highest IoU with any proposal, and that one's rank.
    """
    objects = len(starts) - 1
    given, closest = np.zeros(objects, np.float32), np.zeros(objects, np.float32)
    closest_rank, holder = np.full(objects, -1, np.int32), np.full(budget, -1, np.int32)
    for arriving in range(objects):
        row = arriving
        while row >= 0:
            chosen, value, merit = -1, np.float32(0), np.float32(no_merit)
            for pair in range(starts[row], starts[row + 1]):
                rank, overlap = ranks[pair], ious[pair]
                if rank >= budget:
                    break
                if merits[pair] > merit:
                    if overlap > closest[row]:
                        closest[row], closest_rank[row] = overlap, rank
                    rival = holder[rank]
                    if rival < 0 or overlap > given[rival] or (overlap == given[rival] and row < rival):
                        chosen, value, merit = rank, overlap, merits[pair]
            given[row] = value
            if chosen < 0:
                break
            holder[chosen], row = row, holder[chosen]
    return holder, given, closest, closest_rank
