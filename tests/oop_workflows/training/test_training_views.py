import cv2
import numpy as np
import pytest
import shapely

from oop_kernels import geometry
from oop_workflows.labelled.calibration import calibrate
from oop_workflows.training.augmentation import SIDE, TrainingView, _turned_window, random_view
from oop_workflows.training.object_outlines import Kind, Outline, centres_and_sides, trace, upright_boxes, visible_part
from oop_workflows.training.training_photos import Photo
from oop_workflows.training.view_targets import MOST_OBJECTS, ViewStream, targets


def photo_of(rgb, outlines, **fields):
    encoded = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, 100])[1].tobytes()
    return Photo(encoded, rgb.shape[1::-1], outlines, centres_and_sides(outlines), **fields)


def squares(centres, side, kind=Kind.LABELLED):
    return [Outline((ring,), kind) for ring in geometry.corners([(x, y, side, side, 0) for x, y in centres])]


def test_outlines_follow_their_objects_into_every_view():
    rgb = np.zeros((300, 400, 3), np.uint8)
    ring = np.float32([[120, 80], [300, 110], [260, 220], [200, 150], [110, 200]])
    cv2.fillPoly(rgb, [ring.astype(np.int32)], (255, 255, 255))
    photo = photo_of(rgb, [Outline((ring,))], zoom=0.9)
    checked = 0
    for seed in range(30):
        view, outlines, *_ = random_view([photo], np.random.default_rng(seed))
        if len(outlines) == 1:
            drawn = cv2.fillPoly(np.zeros(view.shape[:2], np.uint8), [outlines[0].rings[0].astype(np.int32)], 1)
            colour = np.median(view[drawn > 0], axis=0)
            seen = np.abs(view - colour).max(2) < 60
            assert (seen & (drawn > 0)).sum() / (seen | (drawn > 0)).sum() > 0.9
            checked += 1
    assert checked > 15


@pytest.mark.parametrize("zoom", [0.1, 0.2, 0.4])
def test_counted_objects_follow_their_pixels_at_every_zoom_of_a_large_photo(zoom):
    rgb, outlines = np.zeros((1003, 1275, 3), np.uint8), squares([(200, 300), (700, 520), (1100, 800)], 60)
    for left, top, right, bottom in upright_boxes(outlines).astype(int):
        rgb[top:bottom, left:right] = 255
    photo, errors = photo_of(rgb, outlines, zoom=zoom, object_side=60), []
    for seed in range(25):
        view = random_view([photo], np.random.default_rng(seed))
        for x, y, side in view.counted:
            reach = int(side) + 2
            left, top = int(x) - reach, int(y) - reach
            if min(left, top) >= 0 and max(x, y) + reach < SIDE:
                patch = view.rgb[top : top + 2 * reach + 1, left : left + 2 * reach + 1].mean(2)
                square = np.abs(patch - patch[reach, reach]) < np.abs(np.median(patch) - patch[reach, reach]) / 2
                rows, columns = np.nonzero(square)
                if len(rows):
                    place = columns.mean() + left + 0.5 - x, rows.mean() + top + 0.5 - y
                    errors.append((np.hypot(*place), abs(len(rows) ** 0.5 / side - 1)))
    assert len(errors) > 20
    assert (np.quantile(errors, 0.75, axis=0) < [0.5, 0.1]).all()


def test_every_object_of_a_crowd_is_taught_or_ignored():
    centres = np.array([(x, y) for x in range(20, 400, 24) for y in range(20, 400, 24)])
    outlines = squares(centres, 16) + squares([(6, 410)], 8, Kind.FOUND)
    view = TrainingView(np.zeros((SIDE, SIDE, 3), np.uint8), outlines, np.empty((0, 3)), True, True)
    batch = targets(view, np.random.default_rng(0))
    taught = (np.abs(centres[:, None] - batch.boxes[:, :2]).max(2) < 0.1).any(1)
    assert taught.sum() == MOST_OBJECTS
    assert (batch.crowd[:, centres[:, 1] // 4, centres[:, 0] // 4] == ~taught).all()
    assert batch.crowd[:, 410 // 4, 6 // 4].tolist() == [False, True]


def test_the_density_counts_objects_by_how_small_they_are():
    counted = np.array([(1, 1, 3), (200, 200, 12), (201, 200, 12), (300, 100, 16), (100, 300, 20)])
    view = TrainingView(np.zeros((SIDE, SIDE, 3), np.uint8), [], counted, True, True)
    density = targets(view, np.random.default_rng(0)).density
    assert density.sum() == pytest.approx(3.5)
    assert density[40:60, 40:60].sum() == pytest.approx(2)


def test_sets_are_drawn_by_their_shares_whatever_their_sizes():
    blank = np.zeros((16, 16, 3), np.uint8)
    small, large = [photo_of(blank, [], zoom=1)], [photo_of(blank, [], zoom=1, searched=False)] * 50
    views = ViewStream([small, large], [30, 10], seed=0)
    assert np.mean([views[index].searched for index in range(200)]) == pytest.approx(0.75, abs=0.08)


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
    part = visible_part(Outline((ring,)), region)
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
    raw_scores = rng.random(20000)
    curve = calibrate(raw_scores, rng.random(20000) < raw_scores**2)
    steps = np.linspace(0, 1, 11)
    np.testing.assert_allclose(np.interp(steps, *curve), steps**2, atol=0.05)
