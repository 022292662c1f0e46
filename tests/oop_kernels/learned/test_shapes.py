import numpy as np
import pytest

from oop_kernels.learned import shapes
from oop_kernels.zoom.views import zoomed_size


def test_every_whole_image_fits_a_fixed_shape_at_nearly_its_usual_size():
    sides = np.exp(np.random.default_rng(0).uniform(0, 11, (2000, 2))).astype(int).tolist()
    for size in map(tuple, sides):
        working = zoomed_size(*size, shapes.whole_zoom(size))
        assert 425 <= max(working) <= 448
        assert shapes.padded_size(*working) in shapes.WHOLE


@pytest.mark.parametrize(
    ("view", "padded"),
    [
        ((448, 336), (448, 352)),
        ((299, 448), (352, 448)),
        ((448, 252), (448, 256)),
        ((100, 100), (256, 256)),
        ((512, 449), (512, 512)),
        ((513, 100), (576, 128)),
    ],
)
def test_a_view_is_padded_to_the_smallest_shape_that_holds_it(view, padded):
    assert shapes.padded_size(*view) == padded
