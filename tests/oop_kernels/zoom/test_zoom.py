import math

import cv2
import numpy as np
import pytest
import skimage.data

from oop_kernels import Proposer, Settings, UsageError, geometry, propose
from oop_kernels.overlap import iou_matrix
from oop_kernels.weights import Fit
from oop_kernels.zoom import closer as zoom
from oop_kernels.zoom.views import ArraySource, ViewPlan
from tests.oop_kernels.drawn import car_park

CARS, BOXES = car_park(1700, 1200)


def searched(rgb, **options):
    return Proposer(Settings(**options)).search_image(ArraySource(rgb, rgb.shape[1::-1]))


def recall(boxes, found, iou=0.5):
    return (iou_matrix(boxes, found.boxes).max(1) > iou).mean()


@pytest.fixture(scope="module")
def zoomed():
    return searched(CARS)


def test_small_objects_are_found_by_default_and_come_first(zoomed):
    found, views = zoomed
    assert 1 < views <= zoom.most_views((1700, 1200))
    assert recall(BOXES, found[: len(BOXES) + 30], iou=0.7) > 0.95
    assert recall(BOXES, propose(CARS, zoom=False), iou=0.7) < 0.3
    assert len(found) > 1000 and (np.diff(found.scores) <= 0).all()


@pytest.mark.parametrize("options", [{"model": "voc"}, {"preset": "paper"}], ids=str)
def test_without_a_density_map_fine_detail_brings_a_closer_look(options):
    assert recall(BOXES, searched(CARS, **options)[0]) > recall(BOXES, propose(CARS, zoom=False, **options)) + 0.4


@pytest.mark.parametrize("options", [{}, {"model": "voc"}, {"preset": "paper"}], ids=str)
@pytest.mark.parametrize("name", ["astronaut", "coffee", "chelsea"])
def test_an_everyday_photo_takes_one_view_at_any_size(name, options):
    photo = getattr(skimage.data, name)()
    for rgb in photo, cv2.resize(photo, None, fx=7, fy=7):
        found, views = searched(rgb, **options)
        assert (views, len(found)) == (1, 1000)
        np.testing.assert_array_equal(found.boxes, propose(rgb, zoom=False, **options).boxes)


@pytest.mark.parametrize("top_k", [10, 1000])
def test_an_explicit_top_k_caps_the_whole_image(zoomed, top_k):
    np.testing.assert_array_equal(propose(CARS, top_k=top_k).boxes, zoomed[0].boxes[:top_k])


@pytest.mark.parametrize(
    "options", [{"zoom": False}, {"scale": 1}, {"weights": Fit(weights=(1, 1, 1), scale=1).to_bytes()}]
)
def test_a_fixed_scale_switches_zoom_off(options):
    found, views = searched(CARS, **options)
    assert (views, len(found)) == (1, 1000)


def test_only_the_crowded_corner_gets_the_closest_look():
    rgb, boxes = car_park(3200, 2400, area=(0, 0, 700, 500))
    proposer, source, results = Proposer(Settings()), ArraySource(rgb, (3200, 2400)), []
    while plans := proposer.plan(source.size, results):
        results += [proposer.search(source, plan) for plan in plans]
    closest = [one.plan.region for one in results if one.plan.level == results[-1].plan.level]
    assert sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in closest) < 0.4 * 3200 * 2400
    assert recall(boxes, proposer.merge(results)[:200], iou=0.7) > 0.95


def test_a_lone_small_object_in_a_large_image_is_followed_down():
    sea, ship = np.full((2400, 3000, 3), (40, 70, 90), np.uint8), [1000, 2000, 40, 16, 0.9]
    cv2.fillConvexPoly(sea, geometry.corners(ship)[0].round().astype(np.int32), (230, 220, 210))
    found, views = searched(sea)
    assert views < 12 and found.scores[0] > 0.5 and iou_matrix(ship, found.boxes[:1]) > 0.8


def plans_of_every_level(size, counts):
    level, count = [ViewPlan((0, 0, *size), 448 / max(size))], 1
    while level := zoom.plan_closer_views(size, level[-1], counts, count):
        count += len(level)
        yield level


@pytest.mark.parametrize("size", [(640, 480), (1100, 1000), (9000, 300), (5000, 4000), (20_000, 16_000)])
def test_views_cover_every_small_object_whole_and_are_bounded_by_the_pixels(size):
    rng = np.random.default_rng(0)
    crowd = np.c_[rng.random((60_000, 2)) * size, np.ones(60_000), np.zeros(60_000)]
    levels = list(plans_of_every_level(size, [crowd]))
    assert 1 + sum(map(len, levels)) <= max(96, (27 if max(size) > 14_000 else 8) * math.prod(size) / 1e6)
    assert max(side for level in levels for plan in level for side in plan.working_size) <= 513
    for level in levels[:2]:
        reach, regions = 31 / level[0].zoom, np.array([plan.region for plan in level])
        for centre in crowd[:200, :2]:
            low, high = (centre - reach).clip(0, size), (centre + reach).clip(0, size)
            assert ((regions[:, :2] <= low) & (regions[:, 2:] >= high)).all(1).any()


def test_a_scene_that_shows_nothing_from_afar_is_still_searched_all_over():
    *_, closest = plans_of_every_level((30_000, 20_000), [])
    assert closest[0].zoom >= 0.15
    assert sum((x2 - x1) * (y2 - y1) for (x1, y1, x2, y2), *_ in closest) >= 30_000 * 20_000
    assert not list(plans_of_every_level((6000, 4000), []))


def test_the_cost_follows_the_real_work_and_absurd_tiles_are_refused():
    plain, enlarged = (Proposer(Settings(scale=scale)).cost((500, 375)) for scale in (1, 16))
    assert enlarged.work > 40 * plain.work and enlarged.memory > 2.3e9 > 20 * plain.memory
    assert Proposer(Settings(tile=224, scale=2)).cost((60_000, 60_000)).work > 100_000
    with pytest.raises(UsageError, match="larger tile"):
        Proposer(Settings(tile=32)).plan((16_000, 12_500), [])


def test_no_box_lies_on_hidden_pixels_at_any_level():
    visible = np.zeros(CARS.shape[:2], bool)
    visible[:, :900] = True
    found = Proposer(Settings())(CARS, visible=visible)
    assert found.boxes[:, 0].max() < 900
    assert recall(BOXES[BOXES[:, 0] < 880], found) > 0.95
