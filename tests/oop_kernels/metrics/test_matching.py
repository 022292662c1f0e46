import numpy as np
import pytest
from scipy.integrate import trapezoid
from shapely import Polygon

from oop_kernels import geometry
from oop_kernels.metrics.matching import ALL, BUDGETS, THRESHOLDS, RecallStats, match


def crowded_boxes(random, count, oriented):
    """On a coarse grid, so that objects compete for proposals and upright IoUs tie."""
    corner, sides = random.integers(0, 6, (count, 2)), random.integers(2, 7, (count, 2))
    if oriented:
        return geometry.le90(np.column_stack([corner, sides, random.uniform(-2, 2, count)]))
    return np.hstack([corner, corner + sides]).astype(np.float32)


def shapely_ious(first, second):
    first, second = (
        list(map(Polygon, geometry.corners(boxes))) if boxes.shape[1] == 5 else [Polygon.from_bounds(*b) for b in boxes]
        for boxes in (first, second)
    )
    return np.array([[a.intersection(b).area / a.union(b).area for b in second] for a in first])


def plain_greedy(ious):
    ious, matched = ious.copy(), np.zeros(len(ious))
    for _ in range(min(ious.shape)):
        row, column = np.unravel_index(ious.argmax(), ious.shape)
        matched[row] = ious[row, column]
        ious[row], ious[:, column] = -1, -1
    return matched


@pytest.mark.parametrize("oriented", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_matching_is_greedy_by_highest_iou_at_every_budget(seed, oriented):
    random = np.random.default_rng(seed)
    truth, proposals = crowded_boxes(random, 12, oriented), crowded_boxes(random, 30, oriented)
    overlaps, ious = match(truth, proposals), shapely_ious(truth, proposals)
    for column, budget in enumerate(BUDGETS):
        np.testing.assert_allclose(overlaps.matched[:, column], plain_greedy(ious[:, :budget]), atol=1e-5)
        np.testing.assert_allclose(overlaps.best[:, column], ious[:, :budget].max(axis=1), atol=1e-5)
    np.testing.assert_allclose(ious[np.arange(12), overlaps.nearest], ious.max(axis=1), atol=1e-5)


def test_recall_of_known_overlaps():
    truth = np.array([[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [60, 0, 70, 10]])
    stats = RecallStats.of(match(truth, np.array([[0, 0, 10, 10], [20, 0, 27, 10], [40, 0, 45, 10], [60, 0, 62, 10]])))
    assert [stats.recall(10, iou) for iou in (0.5, 0.7, 0.725, 1)] == [0.75, 0.5, 0.25, 0.25]
    assert [stats.ar(1), stats.ar(2), stats.ar(ALL)] == pytest.approx([0.25, 0.35, 0.35])
    assert stats.mean_best_overlap(10) == pytest.approx(0.6)


def test_statistics_add_up_and_ar_is_twice_the_area_under_recall():
    random = np.random.default_rng(0)
    overlaps = match(crowded_boxes(random, 300, True), crowded_boxes(random, 500, True))
    whole = RecallStats.of(overlaps)
    parts = sum(RecallStats.by_group(overlaps, random.integers(0, 5, 300), 6), RecallStats.empty())
    assert (parts.objects, parts.hits.tolist()) == (300, whole.hits.tolist())
    assert parts.ar(1000) == pytest.approx(whole.ar(1000))
    curve = [whole.recall(1000, iou) for iou in THRESHOLDS]
    assert whole.ar(1000) == pytest.approx(2 * trapezoid(curve, THRESHOLDS), abs=0.005)


@pytest.mark.parametrize("columns", [4, 5])
def test_empty_and_degenerate_boxes_match_nothing(columns):
    none, points = np.empty((0, columns)), np.zeros((2, columns))
    assert RecallStats.of(match(points, none)).ar(100) == RecallStats.of(match(points, points)).ar(100) == 0
    assert np.isnan(RecallStats.of(match(none, points)).ar(100))
