import io
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import skimage.data
from scipy.ndimage import map_coordinates

from oop_kernels import geometry, propose
from oop_kernels.errors import UsageError
from oop_kernels.learned import layout
from oop_kernels.learned.features import BoxFeatures
from oop_kernels.learned.locality import embedding_field
from oop_kernels.learned.model import ModelFile
from oop_kernels.overlap import iou_matrix
from oop_kernels.proposer import Proposer
from oop_kernels.search import Schedule, search
from oop_kernels.settings import Settings
from oop_kernels.weights import Fit


def scene(boxes, size=(448, 336)):
    rng = np.random.default_rng(0)
    rgb = rng.normal((90, 130, 90), 6, (size[1], size[0], 3)).astype(np.uint8)
    for ring in geometry.corners(boxes):
        cv2.fillConvexPoly(rgb, np.round((ring - 0.5) * 16).astype(np.int32), (200, 50, 40), cv2.LINE_AA, 4)
    return rgb


@pytest.mark.parametrize("degrees", range(-90, 90, 20))
def test_a_bar_comes_back_at_any_angle_with_its_own_upright_box(degrees):
    bar = np.array([[220, 170, 180, 70, np.radians(degrees)]])
    found = propose(scene(bar), top_k=1)
    assert iou_matrix(bar, found.boxes) > 0.7
    assert abs(np.sin(found.boxes[0, 4] - bar[0, 4])) < np.radians(5)
    assert geometry.upright_iou_matrix(geometry.hull(bar), found.upright) > 0.7


@pytest.mark.parametrize("grey", [False, True])
def test_the_astronaut_is_among_the_first_boxes(grey):
    rgb = skimage.data.astronaut()
    found = propose(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) if grey else rgb, top_k=3)
    assert geometry.upright_iou_matrix([20, 15, 365, 512], found.upright).max() > 0.7


@pytest.mark.parametrize("top_k", [1, 100, 1000, 3000])
def test_lists_are_full_and_scores_are_falling_chances(top_k):
    found = propose(skimage.data.stereo_motorcycle()[0], top_k=top_k)
    assert len(found) == top_k
    assert (np.diff(found.scores) <= 0).all()
    assert 0 < found.scores[-1] <= found.scores[0] <= 1


@pytest.mark.parametrize(("shorter", "longer"), [(10, 100), (101, 1000)])
def test_a_list_is_the_start_of_the_list_of_100_or_of_1000(shorter, longer):
    short, long = (propose(skimage.data.coffee(), top_k=top_k) for top_k in (shorter, longer))
    np.testing.assert_array_equal(short.boxes, long.boxes[:shorter])


def test_a_short_list_holds_the_best_objects_of_a_long_one():
    short, long = (propose(skimage.data.coffee(), top_k=top_k) for top_k in (100, 1000))
    assert iou_matrix(long.boxes[:10], short.boxes).max(1).min() > 0.7


def test_upright_boxes_have_no_tilt():
    found = propose(skimage.data.coffee(), upright=True)
    assert np.abs(np.sin(2 * found.boxes[:, 4])).max() < 1e-6


@pytest.mark.parametrize("shape", [(1, 1), (3, 4000), (4000, 3), (17, 19)])
def test_odd_shapes_give_finite_boxes(shape):
    found = propose(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8))
    assert np.isfinite(np.c_[found.boxes, found.upright, found.scores]).all()
    assert len(found) < 200 or min(shape) > 3


def widened(array):
    return (array.astype(np.uint32) << 16).view(np.float32) if array.dtype == np.uint16 else array


def test_features_are_the_maps_read_bilinearly_in_the_box_frame():
    maps = Proposer(Settings()).stages.maps(skimage.data.coffee()[:300, :400].copy())
    # One box for each texture map; the last runs off the image.
    frames = np.float32([[50, 60, 40, 30, 0.3], [200, 150, 120, 80, -1.2], [380, 20, 300, 200, 0.7]])
    features = np.empty((3, layout.FEATURES), np.float32)
    BoxFeatures(maps, frames, np.ones((3, layout.LANES), np.float32)).fill(features)
    for level, (cx, cy, w, h, angle) in enumerate(frames):
        points = (
            cx + 1j * cy + (w * layout.TEXTURE_POINTS[0] + 1j * h * layout.TEXTURE_POINTS[1]) / 2 * np.exp(1j * angle)
        )
        cells = np.array([points.imag, points.real]) / layout.TEXTURE_STRIDES[level] + 0.5
        texture = widened(maps.textures[level])
        channels = [map_coordinates(channel, cells, order=1) for channel in np.moveaxis(texture, 2, 0)]
        expected = np.transpose(channels).ravel()
        np.testing.assert_allclose(features[level, : len(expected)], expected, atol=0.02)


def test_mask_features_are_the_affinity_and_the_interior_cue_in_either_type():
    rng = np.random.default_rng(0)
    maps = Proposer(Settings()).stages.maps(skimage.data.coffee()[:300, :400].copy())
    frame, query = np.float32([[200, 150, 120, 80, 0]]), rng.normal(0, 3, (1, layout.LANES)).astype(np.float32)
    features, halves = (np.empty((1, layout.FEATURES), dtype) for dtype in (np.float32, np.uint16))
    for room in (features, halves):
        BoxFeatures(maps, frame, query).fill(room)
    cells = (layout.MASK_POINTS * [[60], [40]] + [[200], [150]])[::-1] / layout.FINE_STRIDE + 0.5
    samples = np.array([map_coordinates(channel, cells, order=1) for channel in np.moveaxis(maps.fine, 2, 0)])
    ramp = np.interp(query[0] @ samples, [-layout.AFFINITY_REACH, layout.AFFINITY_REACH], [0, 1])
    expected = np.r_[2 * (3 * ramp**2 - 2 * ramp**3) - 1, samples[layout.INTERIOR]]
    np.testing.assert_allclose(features[0, layout.TEXTURE_POINTS.shape[1] * layout.LANES :][:128], expected, atol=1e-3)
    np.testing.assert_allclose(widened(halves), features, rtol=2**-8)


def test_a_seed_climbs_only_the_pixels_that_answer_its_query():
    fine = np.zeros((82, 82, layout.LANES), np.float32)
    fine[1:-1, 1:-1, : layout.EMBEDDING] = 1
    fine[21:41, 11:41, layout.EMBEDDING] = fine[21:61, 41:56, layout.EMBEDDING + 1] = 1
    seeds = np.zeros((2, layout.SEED_COLUMNS), np.float32)
    seeds[:, layout.KERNEL] = 160, 130, 900, 0, 900
    seeds[:, layout.QUERY][:, layout.INSIDE : layout.EMBEDDING + 2] = [[-5, 10, 0], [-5, 0, 10]]
    found = search(embedding_field(fine, layout.CUE_WEIGHTS), seeds, Schedule(25, layout.POINTS, 0))
    truth = geometry.from_upright([[40, 80, 160, 160], [160, 80, 220, 240]])
    assert iou_matrix(truth, geometry.boxes_from_kernels(found.kernels)).diagonal().min() > 0.8


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("score_layer", [1, 2]),
        ("seed_sides", [50, 1]),
        ("seed_sides", [0, 0]),
        ("calibration", [[0, 1], [1, 0]]),
        ("calibration", [0, 1, 1]),
    ],
)
def test_a_malformed_fit_is_named(name, values):
    weights = Fit(weights=layout.CUE_WEIGHTS, extras={name: values}).to_bytes()
    with pytest.raises(UsageError, match=name):
        propose(skimage.data.coffee(), weights=weights)


@pytest.mark.parametrize("scale", [1, 2])
def test_fitted_seed_sizes_hold_at_another_scale(scale):
    weights = Fit(weights=layout.CUE_WEIGHTS, scale=1, extras={"seed_sides": [30, 55]}).to_bytes()
    proposer = Proposer(Settings(scale=scale, weights=weights))
    view = next(proposer.views(skimage.data.coffee()))
    boxes = geometry.boxes_from_kernels(proposer.stages.seeds(proposer.stages.maps(view.rgb))[:, layout.KERNEL])
    sides = np.sqrt(boxes[:, 2] * boxes[:, 3]) / scale
    assert (sides.min(), sides.max()) == pytest.approx((30, 55), abs=2)


def test_seed_sizes_without_a_scale_do_not_limit_zoom():
    weights = Fit(weights=layout.CUE_WEIGHTS, extras={"seed_sides": [30, 55]}).to_bytes()
    assert np.array_equal(propose(skimage.data.coffee(), weights=weights).boxes, propose(skimage.data.coffee()).boxes)


def test_damaged_and_future_models_are_refused_and_pickles_never_load():
    shipped = Settings().model_bytes()

    def changed(**entries):
        content = io.BytesIO()
        np.savez(content, **(dict(np.load(io.BytesIO(shipped))) | entries))
        return content.getvalue()

    with pytest.raises(UsageError, match="format 4"):
        Proposer(Settings(model=changed(about=json.dumps({"format": 4, "preset": "learned"}))))
    no_graph = replace(ModelFile.from_bytes(shipped), ranker=b"not a graph").to_bytes()
    for content in (shipped[:-999], changed(head=np.array([{}])), changed(head=np.zeros(3)), no_graph):
        with pytest.raises(UsageError, match="damaged"):
            Proposer(Settings(model=content))
