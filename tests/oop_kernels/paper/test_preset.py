import numpy as np
import pytest
import skimage.data

from oop_kernels import Settings, geometry, propose
from oop_kernels.overlap import iou_matrix
from oop_kernels.paper import PaperStages
from oop_kernels.paper.seeds import SHAPES, grid_seeds
from oop_kernels.weights import Fit

PHOTO = skimage.data.coffee()
CUP = (170, 17, 412, 305)


def painted(box, colour=(220, 40, 40), ground=(30, 60, 120), size=(300, 400)):
    rgb = np.full((*size, 3), ground, np.uint8)
    y, x = np.indices(size) + 0.5
    cx, cy, w, h, angle = box
    cos, sin = np.cos(angle), np.sin(angle)
    rgb[(abs((x - cx) * cos + (y - cy) * sin) < w / 2) & (abs((y - cy) * cos - (x - cx) * sin) < h / 2)] = colour
    return rgb


@pytest.mark.parametrize("degrees", range(-90, 90, 11))
@pytest.mark.parametrize(
    ("sides", "colour", "ground"),
    [((200, 80), (220, 40, 40), (30, 60, 120)), ((90, 40), (255,) * 3, (0,) * 3), ((140, 100), (90,) * 3, (160,) * 3)],
)
def test_a_uniform_rectangle_comes_back_first(degrees, sides, colour, ground):
    box = (203, 148, *sides, np.radians(degrees))
    best = propose(painted(box, colour, ground), "paper").boxes[0]
    assert iou_matrix(best, box).item() >= 0.85
    assert abs((np.degrees(best[4]) - degrees + 90) % 180 - 90) <= 3


def test_each_cue_can_be_used_alone():
    firsts = set()
    for cue, alone in enumerate(np.eye(3)):
        fit = Fit(weights=tuple(alone))
        maps = PaperStages(Settings("paper"), fit).maps(PHOTO)
        np.testing.assert_array_equal(maps.likelihood, maps.cues[cue])
        found = propose(PHOTO, "paper", weights=fit.to_bytes())
        assert geometry.upright_iou_matrix(CUP, found.upright).max() > 0.7
        firsts.add(found.boxes[0].tobytes())
    assert len(firsts) == 3


def test_the_likelihood_is_equation_4():
    maps = PaperStages(Settings("paper")).maps(PHOTO)
    background, edges, gradient = maps.cues
    assert 0 <= maps.cues.min() < maps.cues.max() <= 1
    np.testing.assert_allclose(maps.likelihood, 0.46 * background + 0.33 * edges + 0.21 * gradient, atol=1e-6)


def test_seeds_have_the_papers_shapes_and_number_and_reach_large_objects():
    boxes = geometry.upright_from_kernels(grid_seeds(500, 400))
    sides = boxes[:, 2:] - boxes[:, :2]
    assert len(SHAPES) == 19
    assert all(np.isclose(sides, shape, atol=0.01).all(axis=1).any() for shape in SHAPES)
    assert 4000 < len(boxes) < 7000
    assert sides.min(axis=1).max() >= 300


def test_upright_boxes_have_no_slant():
    found = propose(PHOTO, "paper", upright=True)
    assert len(found) == 1000
    np.testing.assert_allclose(np.sin(2 * found.boxes[:, 4]), 0, atol=1e-6)
    np.testing.assert_allclose(geometry.clip_upright(geometry.hull(found.boxes), 600, 400), found.upright, atol=0.01)


def test_upright_columns_are_the_objects_box_and_not_the_hull():
    box = (200, 150, 200, 40, np.pi / 4)
    x1, _, x2, _ = propose(painted(box), "paper").upright[0]
    assert x2 - x1 == pytest.approx(np.sqrt((200**2 + 40**2) / 2), rel=0.06)  # the hull is 18% wider


def test_proposals_are_ranked_and_overlap_by_at_most_the_papers_threshold():
    found = propose(PHOTO[:, :500], "paper")
    assert (np.diff(found.scores) <= 0).all()
    assert np.triu(iou_matrix(found.boxes, found.boxes), 1).max() <= 0.8 + 1e-4


def test_a_short_list_is_the_start_of_a_long_one_and_a_very_long_one_is_filled():
    np.testing.assert_array_equal(propose(PHOTO, "paper", 10).boxes, propose(PHOTO, "paper").boxes[:10])
    assert len(propose(skimage.data.astronaut(), "paper", 4000)) == 4000


def test_a_thumbnail_is_searched():
    box = (24, 20, 24, 12, 0.4)
    assert iou_matrix(propose(painted(box, size=(40, 48)), "paper", 10).boxes, box).max() > 0.7


@pytest.mark.parametrize("shape", [(1, 1), (3, 4000), (4000, 3), (2, 2), (17, 33), (200, 300)])
@pytest.mark.parametrize("content", ["blank", "noise", "speck"])
def test_odd_images_give_finite_boxes_and_degenerate_ones_few(shape, content):
    rgb = np.full((*shape, 3), 128, np.uint8)
    if content == "noise":
        rgb = np.random.default_rng(0).integers(256, size=rgb.shape, dtype=np.uint8)
    elif content == "speck":
        rgb[0, 0] = 129
    found = propose(rgb, "paper")
    assert all(np.isfinite(column).all() for column in (found.boxes, found.upright, found.scores))
    if content != "noise" or min(shape) in (1, 3):
        assert len(found) <= 10
