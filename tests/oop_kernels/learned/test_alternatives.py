import cv2
import numpy as np
import pytest

from oop_kernels import Proposals, geometry, propose
from oop_kernels.learned.alternatives import with_alternatives
from oop_kernels.overlap import iou_matrix


def found(boxes):
    return Proposals(boxes, geometry.hull(boxes), np.full(len(boxes), 0.8))


def words(angle, offsets):
    return [[300 + offset * np.cos(angle), 300 + offset * np.sin(angle), 80, 20, angle] for offset in offsets]


@pytest.mark.parametrize("angle", [0, 0.6, -1.5])
def test_words_end_to_end_are_joined_but_not_across_a_wide_gap(angle):
    boxes = with_alternatives(found(words(angle, [-90, 0, 90, 260])), 10).boxes
    assert iou_matrix([300, 300, 260, 20, angle], boxes).max() > 0.99
    assert boxes[:, 2].max() < 300


def test_boxes_side_by_side_are_not_joined():
    assert with_alternatives(found([[100, 100 + 22 * row, 80, 20, 0] for row in range(3)]), 10).boxes[:, 3].max() < 25


@pytest.mark.parametrize("angle", [0, -np.pi / 2])
def test_other_margins_move_the_upright_box_with_the_oriented_one(angle):
    widened = with_alternatives(found(words(angle, [0])), 10)
    assert len(widened) == 3 and widened.scores.argmax() == 0
    np.testing.assert_allclose(widened.upright, geometry.hull(widened.boxes), atol=1e-3)


def test_a_printed_line_is_proposed_whole():
    rgb = np.full((336, 448, 3), (230, 225, 200), np.uint8)
    cv2.putText(rgb, "OPEN EVERY SUNDAY MORNING", (20, 170), cv2.FONT_HERSHEY_DUPLEX, 0.85, (20, 20, 90), 2)
    line = geometry.min_area_boxes([np.argwhere(rgb[..., 0] < 100)[:, ::-1]])
    assert iou_matrix(line, propose(rgb, top_k=30).boxes).max() > 0.6
