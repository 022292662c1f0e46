import numpy as np

from oop_kernels.zoom.views import ArraySource


def test_a_view_of_a_reduced_image_has_the_planned_size_and_knows_what_it_shows():
    reduced = np.zeros((750, 1000, 3), np.uint8)
    reduced[200:300, 400:500] = 255
    view = ArraySource(reduced, (4000, 3000)).view((101, 203, 2149, 2251), 0.25)
    assert view.rgb.shape == (512, 512, 3)
    rows, columns = np.nonzero(view.rgb[..., 0] > 127)
    corners = [(columns.min(), rows.min()), (columns.max() + 1, rows.max() + 1)]
    np.testing.assert_allclose(view.points_to_working([(1600, 800), (2000, 1200)]), corners, atol=0.5)
