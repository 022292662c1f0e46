import cv2
import numpy as np
import pytest
import shapely

from oop_kernels import geometry
from oop_workflows.training.calibration import calibrate
from oop_workflows.training.outlines import Kind, Outline, trace
from oop_workflows.training.views import Photo, _turned_window, random_view, visible_part


def test_outlines_follow_their_objects_into_every_view():
    rgb = np.zeros((300, 400, 3), np.uint8)
    ring = np.float32([[120, 80], [300, 110], [260, 220], [200, 150], [110, 200]])
    cv2.fillPoly(rgb, [ring.astype(np.int32)], (255, 255, 255))
    photo = Photo(cv2.imencode(".png", rgb)[1].tobytes(), [Outline((ring,))], has_labels=True)
    checked = 0
    for seed in range(30):
        view, outlines, _ = random_view([photo], np.random.default_rng(seed))
        if len(outlines) == 1:
            drawn = cv2.fillPoly(np.zeros(view.shape[:2], np.uint8), [outlines[0].rings[0].astype(np.int32)], 1)
            colour = np.median(view[drawn > 0], axis=0)
            seen = np.abs(view - colour).max(2) < 20
            assert (seen & (drawn > 0)).sum() / (seen | (drawn > 0)).sum() > 0.9
            checked += 1
    assert checked > 15


def test_a_turned_view_never_shows_the_photo_frame_and_its_window_tells_nothing_of_the_turn():
    rng, size = np.random.default_rng(0), np.array([448, 300])
    turns, windows = [], []
    for _ in range(500):
        rotation, window = _turned_window(size, rng)
        points = geometry.corners(window)[0]
        assert (points > -1e-3).all() and (points < size + 1e-3).all()
        turns.append(np.arctan2(rotation[1, 0], rotation[0, 0]))
        windows.append(turns[-1] + window[4])
    assert abs(np.exp(4j * (np.array(turns) - windows)).mean()) < 0.12


@pytest.mark.parametrize("shift", [0, 30, 70])
def test_an_outline_is_cut_as_shapely_cuts_it(shift):
    ring = np.float32([[0, 0], [100, 0], [100, 60], [50, 20], [0, 60]])
    region = geometry.corners([70 + shift, 30, 120, 110, 0.4])[0]
    part = visible_part(Outline((ring,)), [ring], region)
    expected = shapely.Polygon(ring).intersection(shapely.Polygon(region)).area
    assert cv2.contourArea(part.rings[0]) == pytest.approx(expected, rel=0.01)
    assert (part.kind == Kind.PART) == (expected < 0.3 * shapely.Polygon(ring).area)


def test_a_traced_mask_runs_along_its_pixels_corners():
    mask = np.zeros((20, 30), bool)
    mask[5:20, 3:30] = True
    (ring,) = trace(mask)
    assert [*ring.min(0), *ring.max(0)] == [3, 5, 30, 20]


def test_calibration_recovers_a_known_curve():
    rng = np.random.default_rng(0)
    merits = rng.random(20000)
    curve = calibrate(merits, rng.random(20000) < merits**2)
    steps = np.linspace(0, 1, 11)
    np.testing.assert_allclose(np.interp(steps, *curve), steps**2, atol=0.05)
