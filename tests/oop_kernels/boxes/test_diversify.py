import numpy as np
import pytest

from oop_kernels.boxes.diversify import diversify
from oop_kernels.overlap import iou_matrix

DISCOUNTS = ((0.3, 1), (0.5, 0.5), (0.9, 0))


@pytest.mark.parametrize("seed", range(5))
def test_it_takes_what_a_plain_greedy_search_takes(seed):
    rng = np.random.default_rng(seed)
    boxes = rng.uniform([0, 0, 30, 20, -1.5], [40, 40, 60, 30, 1.5], (200, 5)).astype(np.float32)
    scores = rng.random(200, np.float32)
    factors = np.interp(np.floor(iou_matrix(boxes, boxes) * 100) / 100, *np.transpose(DISCOUNTS))
    expected, expected_scores = [], []
    for _ in range(60):
        now = scores * factors[expected].min(0, initial=1)
        expected.append(now.argmax())
        expected_scores.append(now.max())
    taken, marked_down = diversify(boxes, scores, 60, DISCOUNTS)
    assert taken.tolist() == expected
    np.testing.assert_allclose(marked_down, expected_scores, rtol=1e-5)


def test_skipping_boxes_by_their_bounds_misses_no_overlap():
    rng = np.random.default_rng(0)
    boxes = rng.uniform([0, 0, 1, 1, -0.3], [60, 60, 5, 5, 0.3], (1500, 5)).astype(np.float32)
    boxes[:, 2:4] = np.exp(boxes[:, 2:4])
    boxes[::3, 2:4] = 30, 20
    scores = rng.random(len(boxes), np.float32)
    taken, marked_down = diversify(boxes, scores, 1200, DISCOUNTS)
    greatest = np.tril(iou_matrix(boxes[taken], boxes[taken]), -1).max(axis=1)
    factors = np.interp(np.floor(greatest * 100) / 100, *np.transpose(DISCOUNTS))
    assert len(taken) == 1200
    np.testing.assert_allclose(marked_down, scores[taken] * factors, rtol=1e-4)


def test_duplicates_are_dropped_and_nothing_gives_nothing():
    boxes, scores = np.float32([[5, 5, 4, 2, 0]] * 3), np.float32([0.1, 0.9, 0.5])
    assert diversify(boxes, scores, 10, DISCOUNTS)[0].tolist() == [1]
    assert diversify(boxes[:0], scores[:0], 10, DISCOUNTS)[0].tolist() == []


def test_equal_scores_keep_their_order_and_those_not_above_the_least_are_left_out():
    boxes = np.float32([[10 * place, 5, 4, 2, 0] for place in range(7)])
    scores = np.float32([0.5, np.nan, 0.7, 0.5, -1, 0.1, 0.5])
    assert diversify(boxes, scores, 10, DISCOUNTS, least=0.1)[0].tolist() == [2, 0, 3, 6]
    assert diversify(boxes, scores, 10, DISCOUNTS, least=-5)[0].tolist() == [2, 0, 3, 6, 5]


def test_the_spatial_index_gives_what_comparing_all_gives(monkeypatch):
    rng = np.random.default_rng(0)
    boxes = rng.uniform([0, 0, 2, 2, -1.5], [300, 300, 4.5, 4, 1.5], (3000, 5)).astype(np.float32)
    boxes[:, 2:4] = np.exp(boxes[:, 2:4])
    scores = rng.random(len(boxes), np.float32)
    expected = diversify(boxes, scores, 2500, DISCOUNTS)
    monkeypatch.setattr("oop_kernels.boxes.diversify._INDEXED_FROM", 1)
    taken, marked_down = diversify(boxes, scores, 2500, DISCOUNTS)
    assert taken.tolist() == expected[0].tolist()
    np.testing.assert_allclose(marked_down, expected[1], rtol=1e-5)
