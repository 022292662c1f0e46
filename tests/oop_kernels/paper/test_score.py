import cv2
import numpy as np
import pytest
import skimage.data
from scipy.sparse import coo_matrix, csgraph

from oop_kernels import geometry
from oop_kernels.paper import score
from oop_kernels.paper.contours import MIN_EDGE, find_contours
from oop_kernels.paper.edges import thin, thin_edges
from oop_kernels.paper.score import edge_box_scores


def contours_of(draw):
    canvas = np.zeros((200, 200), np.uint8)
    draw(canvas)
    edges = cv2.GaussianBlur(canvas / np.float32(255), (0, 0), 1)
    return find_contours(*thin(edges / edges.max(), floor=0.3))


def scores_of(contours, boxes):
    return edge_box_scores(contours, geometry.as_rows(boxes, 5))


def plain_score(contours, box):
    """The definition, with the strongest chain of affinities found by Dijkstra's algorithm."""
    cx, cy, w, h, angle = box.astype(float)
    axes = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    centres, halves, mass = (
        (contours.groups[:, :2] - (cx, cy)) @ axes,
        contours.groups[:, 2:4] @ axes,
        contours.groups[:, 4],
    )
    sides = np.array([w, h]) / 2 + score.SLACK
    beyond = np.maximum(np.abs(centres + halves), np.abs(centres - halves)) - sides
    outside = np.clip(beyond.max(axis=1), 0, 1)
    children = np.arange(len(mass))
    parents = contours.parents + np.repeat(contours.starts[:-1], np.diff(contours.starts))
    links = coo_matrix(
        (1e-9 - np.log(contours.affinities.astype(float).clip(1e-9, 1)), (children, parents)), (len(mass),) * 2
    )
    cut = (np.exp(-csgraph.dijkstra(links, directed=False)) * outside).max(axis=1)
    central = (np.abs(centres) < sides / 2).all(axis=1)
    return max(mass @ (1 - cut) - mass[central].sum(), 0) / (2 * np.hypot([w, h], score.MIN_SIDE).sum()) ** 1.5


def test_scores_of_oriented_boxes_agree_with_the_definition():
    edges, normals = thin_edges(skimage.data.coffee()[::3, ::3].copy())
    contours = find_contours(edges * (edges > MIN_EDGE), normals)
    boxes = (
        np.random.default_rng(0).uniform([0, 0, 10, 10, -1.6], [200, 130, 170, 110, 1.6], (150, 5)).astype(np.float32)
    )
    expected = np.array([plain_score(contours, box) for box in boxes])
    assert np.count_nonzero(expected) > 30
    np.testing.assert_allclose(scores_of(contours, boxes), expected, rtol=1e-3, atol=1e-6)
    # Alone in its batch, a box skips the most contours.
    np.testing.assert_allclose([scores_of(contours, box)[0] for box in boxes], expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("degrees", [0, 30, 45, 110])
def test_the_box_that_fits_an_outline_scores_best_at_any_angle(degrees):
    contours = contours_of(
        lambda canvas: cv2.ellipse(canvas, (100, 100), (70, 25), degrees, 0, 360, 255, 1, cv2.LINE_AA)
    )
    fitting = np.array([100.5, 100.5, 142, 52, np.radians(degrees)])
    changes = np.array([[0, 0, 0, 0, 0], [0, 0, 0, 0, 0.5], [0, 0, 40, 30, 0], [0, 0, -40, 0, 0], [20, 20, 0, 0, 0]])
    best, *others = scores_of(contours, fitting + changes)
    assert best > 1.3 * max(others)


def test_a_contour_that_crosses_the_box_counts_for_nothing():
    box = [100, 120, 120, 60, 0]
    inside = contours_of(lambda canvas: cv2.line(canvas, (50, 100), (150, 100), 255))
    crossing = contours_of(lambda canvas: cv2.line(canvas, (50, 100), (190, 100), 255))
    assert scores_of(inside, box)[0] == pytest.approx(100 / 360**1.5, rel=0.1)
    assert scores_of(crossing, box)[0] < 0.1 * scores_of(inside, box)[0]


def test_no_edges_score_nothing():
    assert scores_of(find_contours(*np.zeros((2, 9, 9), np.float32)), [4, 4, 6, 6, 0]).tolist() == [0]
