import cv2
import numpy as np
import pytest
import shapely
from hypothesis import example, given, settings
from hypothesis import strategies as st

from oop_kernels import Proposals, UsageError, geometry
from oop_kernels.boxes.nms import survivors
from oop_kernels.overlap import box_table, iou_bound, iou_matrix

seeded = settings(derandomize=True, deadline=None, max_examples=400, database=None)
# Small whole numbers and right angles make edges touch and coincide.
places = st.integers(-4, 4).map(float) | st.floats(-60, 60, width=32)
sides = st.integers(0, 8).map(float) | st.floats(2**-7, 128, width=32)
angles = st.sampled_from([0, np.pi / 4, np.pi / 2, -np.pi / 2, np.pi, 1e-7]) | st.floats(-7, 7, width=32)
boxes = st.tuples(places, places, sides, sides, angles)


def polygon(box):
    cx, cy, w, h, angle = np.float32(box).tolist()
    upright = shapely.box(cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2)
    return shapely.affinity.rotate(upright, angle, origin=(cx, cy), use_radians=True)


def shapely_iou(first, second):
    if not (first[2] * first[3] and second[2] * second[3]):
        return 0.0
    first, second = polygon(first), polygon(second)
    # On a grid, because GEOS's floating overlay can itself fail on nearly coincident edges.
    shared = shapely.intersection(first, second, grid_size=1e-10).area
    return shared / (first.area + second.area - shared)


@seeded
@given(boxes, boxes)
@example((0, 0, 2, 2, 0), (2, 0, 2, 2, 0))
@example((0, 0, 4, 2, 0), (0, 0, 2, 4, np.pi / 2))
@example((0, 0, 0, 0, 0), (0, 0, 0, 0, 0))
@example((20000, 20000, 4000, 0.01, 0.3), (20000, 20000, 4000, 0.01, 0.300001))
def test_iou_agrees_with_shapely(first, second):
    expected = shapely_iou(first, second)
    assert iou_matrix(first, second)[0, 0] == pytest.approx(expected, abs=1e-6)
    assert iou_matrix(second, first)[0, 0] == pytest.approx(expected, abs=1e-6)


@seeded
@given(boxes, st.tuples(*[st.floats(-0.5, 0.5)] * 5))
def test_iou_of_close_boxes_agrees_with_shapely_and_stays_under_its_bound(box, nudge):
    moved = np.add(box, nudge)
    moved[2:4] = np.abs(moved[2:4]) + 0.01
    expected = shapely_iou(box, moved)
    assert iou_matrix(box, moved)[0, 0] == pytest.approx(expected, abs=1e-6)
    assert iou_bound(box_table(box, np.float32), 0, box_table(moved, np.float32), 0) >= expected - 1e-3


@seeded
@given(boxes)
def test_le90_keeps_the_rectangle(box):
    tidy = geometry.le90(box)[0]
    assert tidy[2] >= tidy[3] and -np.pi / 2 <= float(tidy[4]) < np.pi / 2
    assert shapely.hausdorff_distance(polygon(box), polygon(tidy)) < 1e-3
    assert geometry.hull(box)[0] == pytest.approx(polygon(box).bounds, abs=1e-3)
    assert np.array_equal(geometry.le90(tidy)[0], tidy)


def test_angles_run_clockwise_on_screen():
    assert geometry.corners([10, 10, 8, 2, 0])[0].tolist() == [[6, 9], [14, 9], [14, 11], [6, 11]]
    right_end = geometry.corners([0, 0, 10, 0, np.pi / 6])[0, 1]
    assert right_end == pytest.approx([4.330, 2.5], abs=1e-3)


@pytest.mark.parametrize("angle", np.linspace(-1.5, 1.5, 7))
def test_a_filled_box_has_its_kernels_moments(angle):
    box = [100, 90, 120, 40, angle]
    y, x = np.mgrid[:200, :200] + 0.5
    inside = shapely.contains_xy(polygon(box), x, y)
    (cxx, cxy), (_, cyy) = np.cov(x[inside], y[inside])
    kernel = [x[inside].mean(), y[inside].mean(), cxx, cxy, cyy]
    assert geometry.kernels_from_boxes(box)[0] == pytest.approx(kernel, rel=0.01, abs=1)
    assert geometry.boxes_from_kernels(kernel)[0] == pytest.approx(box, rel=0.01, abs=0.01)
    assert geometry.min_area_boxes(geometry.corners(box))[0] == pytest.approx(box, abs=1e-3)


def test_scaling_keeps_a_squares_angle():
    assert iou_matrix(geometry.scale_boxes([5, 5, 10, 10, 0.5], 2, 2.004), [10, 10, 20, 20, 0.5]) > 0.99


def test_upright_iou_agrees_with_the_oriented_one():
    corners = np.sort(np.random.default_rng(0).integers(0, 9, (60, 2, 2)), axis=1).reshape(-1, 4)
    oriented = geometry.from_upright(corners)
    assert geometry.upright_iou_matrix(corners, corners) == pytest.approx(iou_matrix(oriented, oriented), abs=1e-5)


def test_boxes_convert_to_opencv_and_detectron2():
    proposals = Proposals([[50, 40, 30, 10, np.pi / 6]], [[0, 0, 1, 1]], [1])
    theirs = shapely.Polygon(cv2.boxPoints(proposals.to_opencv()[0]))
    assert shapely.hausdorff_distance(theirs, shapely.Polygon(proposals.corners()[0])) < 1e-3
    assert proposals.to_detectron2()[0] == pytest.approx([50, 40, 30, 10, -30])


def test_boxes_of_the_wrong_shape_are_refused():
    with pytest.raises(UsageError, match=r"\(N, 5\), not \(5, 4\)"):
        geometry.corners(np.zeros((5, 4)))


@pytest.mark.parametrize(("top_k", "max_iou"), [(1, 0.8), (40, 0.8), (1000, 0.8), (1000, 0.3), (1000, 0)])
def test_suppression_is_plain_greedy_nms(top_k, max_iou):
    random = np.random.default_rng(1)
    objects = random.uniform([0, 0, 10, 10, -2], [200, 200, 90, 90, 2], (30, 5))
    crowd = geometry.le90(objects.repeat(10, axis=0) + random.normal(size=(300, 5)) * [2, 2, 2, 2, 0.05])
    proposals = Proposals(crowd, geometry.hull(crowd), random.integers(0, 50, 300))
    ranked, kept = proposals.ranked(), []
    ious = iou_matrix(ranked.boxes, ranked.boxes)
    for row in range(300):
        if len(kept) < top_k and (ious[row, kept] <= max_iou).all():
            kept.append(row)
    assert np.array_equal(crowd[survivors(crowd, proposals.scores, max_iou, top_k)], ranked.boxes[kept])
    assert len(survivors(crowd[:0], proposals.scores[:0], max_iou, top_k)) == 0
