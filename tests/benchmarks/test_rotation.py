"""The measures of the rotation benchmark."""

import numpy as np
import pytest

from benchmarks.rotation import Photo, angle_errors, average_precision
from oop_kernels import Proposals, crop, geometry


def test_average_precision_of_a_worked_example():
    detections = [(0.5, True), (0.9, True), (0.8, False), (0.6, True), (0.7, False)]
    assert average_precision(detections, objects=4) == pytest.approx((1 + 3 / 5 + 3 / 5) / 4)


@pytest.mark.parametrize("angle", [0.4, 2.0, 5.5])
def test_labels_and_angles_follow_a_turned_photo(angle):
    box, rgb = [100, 70, 120, 40, 0], np.zeros((160, 240, 3), np.uint8)
    rgb[50:90, 40:160] = 255
    photo = Photo(rgb, np.float32([box]), 0.0, np.array(["car"]), np.array([True])).turned(angle)
    assert crop(photo.rgb, photo.boxes)[0][2:-2, 2:-2, 0].min() > 200
    tilted = geometry.le90(photo.boxes + np.array([0, 0, 0, 0, np.radians(7)]))
    assert list(angle_errors(Proposals(tilted, photo.upright, [1]), photo)) == pytest.approx([7], abs=0.01)
