import numpy as np
import pytest
import shapely
from scipy.ndimage import map_coordinates

from oop_kernels import geometry
from oop_kernels.heads.corrections import carried_upright, corrected, corrections_between, paired_iou
from oop_kernels.heads.label_maps import NAMES, label_targets
from oop_kernels.heads.pooling import grid, pool
from oop_kernels.heads.sizes import Sizes
from oop_kernels.zoom.views import View


def random_boxes(seed, count=50):
    return geometry.le90(np.random.default_rng(seed).uniform([50, 50, 20, 20, -2], [70, 70, 40, 40, 2], (count, 5)))


def test_pooling_is_the_mean_of_bilinear_samples():
    random, boxes, points = np.random.default_rng(0), random_boxes(0), grid([-1, 0.3], [-0.5, 0, 1])
    maps = [random.random((128 // stride + 2, 128 // stride + 2, 32), np.float32) for stride in (4, 8)]
    along, across = points[:, 0] * boxes[:, 2:3] / 2, points[:, 1] * boxes[:, 3:4] / 2
    places = boxes[:, :1] + 1j * boxes[:, 1:2] + (along + 1j * across) * np.exp(1j * boxes[:, 4:])
    expected = [
        map_coordinates(cells[..., channel], np.array([places.imag, places.real]) / stride + 0.5, order=1).mean(1)
        for cells, stride in zip(maps, (4, 8), strict=True)
        for channel in range(32)
    ]
    np.testing.assert_allclose(pool(maps, boxes, points[None])[:, 0].T, expected, atol=1e-4)


def test_a_correction_brings_a_box_onto_its_target_with_at_most_an_eighth_of_a_turn():
    boxes, targets = random_boxes(1), random_boxes(2)
    corrections = corrections_between(boxes, targets)
    assert np.abs(corrections[:, 4]).max() <= np.pi / 4 + 1e-6
    ours, theirs = (shapely.polygons(geometry.corners(one)) for one in (corrected(boxes, corrections), targets))
    assert shapely.hausdorff_distance(ours, theirs).max() < 1e-3


def test_paired_iou_is_shapelys():
    first, second = (shapely.polygons(geometry.corners(random_boxes(seed))) for seed in (3, 4))
    expected = shapely.area(shapely.intersection(first, second)) / shapely.area(shapely.union(first, second))
    np.testing.assert_allclose(paired_iou(random_boxes(3), random_boxes(4)), expected, atol=1e-4)


def test_an_upright_box_moves_and_grows_with_its_oriented_one():
    before, after = np.float32([[50, 50, 40, 20, 0.5]]), np.float32([[60, 45, 80, 40, 0.5]])
    np.testing.assert_allclose(carried_upright(np.float32([[35, 40, 65, 62]]), before, after), [[30, 25, 90, 69]], 1e-5)


def test_label_targets_mark_the_inside_the_sides_and_the_ends():
    points = np.float32([[100, 100], [110, 100], [100, 150], [200, 100]])
    targets = dict(zip(NAMES, label_targets(points, np.float32([[100, 100, 100, 20, np.pi / 2]])).T, strict=True))
    assert targets["inside"][[0, 3]].tolist() == [1, 0]
    assert [targets[name].argmax() for name in ("centre", "side", "end")] == [0, 1, 2]


@pytest.mark.parametrize(("side", "expected"), [(10, np.log(0.5)), (20, 0), (50, 0), (80, 0), (160, np.log(2))])
def test_in_an_image_four_times_as_large_objects_may_be_as_large_as_before_or_four_times(side, expected):
    view = View(np.zeros((100, 100, 3), np.uint8), (0, 0, 200, 200), (2000, 2000))
    sides = Sizes(20, 10, 400, 500).relative_sides(np.float32([[0, 0, side / 2, side / 2, 0]]), view)
    np.testing.assert_allclose(sides, expected, atol=1e-6)


def test_zoom_is_forced_only_as_far_as_both_readings_of_a_larger_image_need():
    sizes = Sizes(60, 48, 500, 500)
    assert sizes.zoom_limits((500, 400)) == (0.5, 1)
    assert sizes.zoom_limits((2000, 400)) == (0.125, 1)
