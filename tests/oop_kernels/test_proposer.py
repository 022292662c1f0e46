import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import skimage.data
from PIL import Image

from oop_kernels import Proposals, Proposer, Settings, UsageError, geometry, propose
from oop_kernels.imaging.pixels import as_rgb, resize
from oop_kernels.overlap import iou_matrix
from oop_kernels.settings import PRESETS
from oop_kernels.weights import Fit
from oop_kernels.zoom.tiling import TILE_OVERLAP, merge_tiles, tile_regions

PHOTO = skimage.data.coffee()[::2, ::2].copy()
GREY = PHOTO[:, :, 1].copy()


def scene(width, height, boxes):
    rgb = np.full((height, width, 3), (70, 110, 60), np.uint8)
    for outline in geometry.corners(boxes):
        cv2.fillConvexPoly(rgb, ((outline - 0.5) * 16).round().astype(np.int32), (240, 60, 50), cv2.LINE_AA, 4)
    return rgb


def assert_well_formed(found, width, height):
    assert all(np.isfinite(values).all() for values in (found.boxes, found.upright, found.scores))
    assert (np.diff(found.scores) <= 0).all()
    _, _, w, h, angle = found.boxes.T.astype(float)
    assert ((w >= h) & (h > 0) & (-np.pi / 2 <= angle) & (angle < np.pi / 2)).all()
    x1, y1, x2, y2 = found.upright.T
    assert ((x1 >= 0) & (x1 < x2) & (x2 <= width) & (y1 >= 0) & (y1 < y2) & (y2 <= height)).all()


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("options", [{}, {"tile": 512, "upright": True}, {"scale": 2}])
@pytest.mark.parametrize(("height", "width"), [(1, 1), (2, 2), (3, 4000), (4000, 3), (1, 700), (17, 23)])
def test_odd_sizes_give_sound_boxes_and_blanks_give_none(preset, options, height, width):
    noise = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    assert_well_formed(propose(noise, preset, 50, **options), width, height)
    assert len(propose(np.full_like(noise, 90), preset, **options)) == 0


@pytest.mark.parametrize(
    "form",
    [
        np.dstack([PHOTO, GREY]),
        PHOTO.astype(np.uint16) * 257,
        PHOTO.astype(np.uint16) * 16,
        PHOTO.astype(np.int64),
        PHOTO / 255,
        PHOTO.astype(np.float32),
        np.asfortranarray(PHOTO),
        PHOTO[:, :, ::-1].copy()[:, :, ::-1],
        Image.fromarray(PHOTO),
    ],
)
def test_other_forms_of_a_photo_give_its_proposals(form):
    assert np.array_equal(propose(form, "paper", 20).boxes, propose(PHOTO, "paper", 20).boxes)


@pytest.mark.parametrize("form", [GREY, GREY[:, :, None], np.dstack([GREY, ~GREY]), Image.fromarray(GREY).convert("P")])
def test_grey_forms_become_rgb(form):
    assert np.array_equal(as_rgb(form), np.dstack([GREY] * 3))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (PHOTO.transpose(2, 0, 1), "shape"),
        (PHOTO[None], "shape"),
        (PHOTO[:0], "at least one pixel"),
        ("photo.jpg", "array of numbers"),
        (None, "array of numbers"),
        ([[1, 2], [3]], "same length"),
    ],
)
def test_what_is_no_image_is_refused(image, cause):
    with pytest.raises(UsageError, match=cause):
        propose(image, "paper")


def test_a_big_photo_is_reported_in_its_own_pixels_however_it_was_decoded():
    box = [2600, 1000, 1400, 600, 0.5]
    big, proposer = scene(4000, 3000, box), Proposer(Settings("paper", 30))
    least_width, least_height = proposer.first_size(4000, 3000)
    assert least_width <= 1000 and least_height <= 750
    for found in proposer(big), proposer(resize(big, 1000, 750), (4000, 3000)):
        assert_well_formed(found, 4000, 3000)
        assert iou_matrix(box, found.boxes).max() > 0.8


def test_scale_enlarges_the_whole_image_and_each_tile():
    (plain,) = Proposer(Settings("paper")).views(PHOTO)
    whole, *tiles = Proposer(Settings("paper", scale=2, tile=100)).views(PHOTO)
    assert whole.rgb.shape[1] == 2 * plain.rgb.shape[1]
    assert {tile.rgb.shape for tile in tiles} == {(200, 200, 3)}
    box = np.float32([[250, 150, 40, 20, 0.3]])
    in_tile = Proposals(tiles[-1].boxes_to_working(box), [[0, 0, 200, 200]], [1])
    assert in_tile.boxes[0] == pytest.approx([100, 100, 80, 40, 0.3])
    assert tiles[-1].to_full_size(in_tile).boxes == pytest.approx(box)
    assert tiles[-1].to_full_size(in_tile).upright.tolist() == [[200, 100, 300, 200]]


def test_tiles_find_small_objects_on_seams_once():
    boxes = [[x, y, 44, 22, x / 500] for x in (300, 400, 600, 800, 1133) for y in (190, 300, 400)]
    found = propose(scene(1500, 700, boxes), "paper", 60, tile=400)
    assert_well_formed(found, 1500, 700)
    assert len(found) > 60
    assert (iou_matrix(boxes, found.boxes).max(axis=1) > 0.6).all()
    assert np.triu(iou_matrix(found.boxes, found.boxes), 1).max() <= 0.801


@pytest.mark.parametrize("width", [50, 100, 101, 181, 1000])
def test_every_small_object_lies_whole_in_a_tile(width):
    starts, _, stops, _ = np.array(tile_regions(width, 60, 100)).T
    side = int(100 * TILE_OVERLAP)
    assert all(((starts <= x) & (x + side <= stops)).any() for x in range(width - side + 1))
    assert stops.max() == width and len(starts) <= width / 80 + 1


def test_merging_keeps_the_better_of_two_views_of_an_object():
    def seen(*rows):
        return Proposals([row[:5] for row in rows], np.zeros((len(rows), 4)), [row[5] for row in rows])

    parts = [
        seen([30, 30, 20, 9, 0, 0.1]),
        seen([90, 50, 9, 8, 0, 0.5], [30, 30, 20, 9, 0, 0.2]),
        seen([90, 50, 9, 9, 0, 0.7]),
    ]
    merged = merge_tiles(parts)
    assert merged.scores.tolist() == pytest.approx([0.7, 0.2])


def test_threads_agree_and_opencv_keeps_its_setting():
    before = cv2.getNumThreads()
    expected = propose(PHOTO, "paper").boxes
    assert cv2.getNumThreads() == before
    with ThreadPoolExecutor(3) as pool:
        assert all(np.array_equal(found.boxes, expected) for found in pool.map(propose, [PHOTO] * 6, ["paper"] * 6))


def test_a_weights_file_sets_weights_and_scale(tmp_path):
    fit = Fit(preset="paper", weights=(0, 1, 0), scale=2, model_hash=Settings("paper").model_hash())
    (tmp_path / "fit.json").write_bytes(fit.to_bytes())
    by_hand = b'\xef\xbb\xbf{"weights": [0, 1, 0]}'
    fitted = propose(PHOTO, "paper", 9, weights=tmp_path / "fit.json").boxes
    assert np.array_equal(fitted, propose(PHOTO, "paper", 9, weights=by_hand, scale=2).boxes)
    assert not np.array_equal(fitted, propose(PHOTO, "paper", 9, scale=2).boxes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"preset": "fast"}, "learned or paper"),
        ({"top_k": 0}, "top-k"),
        ({"scale": float("nan")}, "scale"),
        ({"tile": 4}, "tile"),
        ({"tile": 4000, "scale": 4}, "smaller tile"),
        ({"weights": b"0.4, 0.6"}, "not JSON"),
        ({"weights": b'{"weights": [1, 0]}'}, "3 cues"),
        ({"weights": b'{"weights": [1, NaN, 0]}'}, "list of numbers"),
        ({"weights": b'{"weights": [1, -3, 1]}'}, "list of numbers"),
        ({"weights": b'{"weights": [1e39, 0, 0]}'}, "list of numbers"),
        ({"weights": b'{"weights": {"0": 1, "1": 1, "2": 0}}'}, "list of numbers"),
        ({"weights": b'{"weights": [1, 0, 0], "note": "", "Scale": 2}'}, 'did you mean "scale"'),
        ({"weights": b'{"weights": [1, 0, 0], "version": 9}'}, "version 9"),
        ({"weights": b'{"weights": [1, 0, 0], "preset": "learned"}'}, "fitted for the learned"),
        ({"weights": b'{"weights": [1, 0, 0], "model_hash": "0"}'}, "another model"),
        ({"weights": "no such file.json"}, "Cannot read"),
        ({"model": pickle.dumps({})}, "model file"),
        ({"preset": "learned", "model": Settings("paper").model_bytes()}, "for the paper preset"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_settings_are_named(options, cause):
    with pytest.raises(UsageError, match=cause):
        propose(PHOTO, **{"preset": "paper"} | options)


def test_equal_settings_have_one_description():
    fixed, unzoomed = Settings("paper", np.int64(1000), scale=1), Settings("paper", zoom=False)
    assert json.dumps(fixed.describe()) == json.dumps(unzoomed.describe()) != json.dumps(Settings("paper").describe())
    assert Settings("paper", 5).describe() != Settings("paper", 5, upright=True).describe()


def test_importing_the_packages_loads_nothing_heavy():
    script = "import sys, oop_kernels, oop_workflows; oop_kernels.Settings('paper').describe(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"cv2", "numba", "openvino", "pandas", "pyarrow", "ray", "torch"} & set(loaded)
