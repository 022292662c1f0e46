"""Real photos from scikit-image, so that a broken model or compiled function cannot pass. Boxes are model-labelled."""

import numpy as np
import pytest
import skimage.data
from skimage import filters, measure, morphology, segmentation

from oop_kernels import propose
from oop_kernels.metrics.matching import RecallStats, match

OBJECTS = {
    "astronaut": [[20, 15, 365, 512], [278, 343, 505, 512], [354, 0, 470, 290]],  # person, helmet, shuttle
    "coffee": [[170, 17, 412, 305], [76, 72, 481, 390], [322, 65, 425, 327]],  # cup, saucer, spoon
    "camera": [[0, 62, 330, 512]],
    "rocket": [[305, 125, 338, 410]],
}


def coins():
    """Each coin's box, from a threshold and not from us."""

    grey = skimage.data.coins()
    markers = np.select([grey < 30, grey > 150], [1, 2])
    solid = morphology.closing(segmentation.watershed(filters.sobel(grey), markers) == 2, morphology.disk(2))
    return np.array([region.bbox for region in measure.regionprops(measure.label(solid)) if region.area > 500])[
        :, [1, 0, 3, 2]
    ]


@pytest.mark.parametrize(
    ("options", "least_ar"), [({}, 0.75), ({"model": "voc"}, 0.75), ({"preset": "paper"}, 0.45)], ids=str
)
def test_average_recall_at_100(options, least_ar):
    stats = RecallStats.empty()
    for name, boxes in (OBJECTS | {"coins": coins()}).items():
        stats += RecallStats.of(match(np.float32(boxes), propose(getattr(skimage.data, name)(), **options).upright))
    assert stats.objects == 32
    assert stats.ar(100) > least_ar
