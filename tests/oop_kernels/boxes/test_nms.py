import numpy as np
import pytest
import shapely

from oop_kernels import geometry
from oop_kernels.boxes.nms import nms


def scattered(count, side=300):
    random = np.random.default_rng(count)
    long = np.exp(random.uniform(1, 5.5, count))
    sides = np.column_stack([long, long * random.uniform(0.1, 1, count)])
    return geometry.le90(np.column_stack([random.uniform(0, side, (count, 2)), sides, random.uniform(-2, 2, count)]))


@pytest.mark.parametrize("count", [0, 1, 16, 17, 257, 700])
@pytest.mark.parametrize("max_iou", [0, 0.3, 1])
def test_it_keeps_what_shapely_keeps(count, max_iou):
    boxes, expected = scattered(count), []
    outlines = shapely.polygons(geometry.corners(boxes))
    for position, outline in enumerate(outlines):
        shared = shapely.area(shapely.intersection(outline, outlines[expected]))
        if not (shared / (outline.area + shapely.area(outlines[expected]) - shared) > max_iou).any():
            expected.append(position)
    assert nms(boxes, max_iou).tolist() == expected
    assert nms(boxes, max_iou, top_k=5).tolist() == expected[:5]


def test_a_scene_of_doubled_boxes_keeps_the_first_of_each_pair():
    centres = 20 * np.random.default_rng(0).permutation(np.mgrid[:300, :300].reshape(2, -1).T)
    boxes = np.column_stack([centres, np.tile([12, 5, 0.7], (len(centres), 1))])
    shifted = boxes + np.array([1, 1, 0, 0, 0])
    assert np.array_equal(nms(np.vstack([boxes, shifted]), 0.5), np.arange(len(boxes)))
