import math
from dataclasses import replace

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
NO_LIMITS = (0, math.inf)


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
    assert recall(BOXES, found[: len(BOXES) + 30], iou=0.7) > 0.9 and recall(BOXES, found, iou=0.7) > 0.99
    assert recall(BOXES, propose(CARS, zoom=False), iou=0.7) < 0.3
    assert len(found) > 1000 and (np.diff(found.scores) <= 0).all()


@pytest.mark.parametrize("options", [{"model": "voc"}, {"preset": "paper"}], ids=str)
def test_without_a_density_map_fine_detail_brings_a_closer_look(options):
    assert recall(BOXES, searched(CARS, **options)[0]) > recall(BOXES, propose(CARS, zoom=False, **options)) + 0.4


@pytest.mark.parametrize("options", [{}, {"model": "voc"}, {"preset": "paper"}], ids=str)
@pytest.mark.parametrize("name", ["astronaut", "coffee", "chelsea"])
def test_an_everyday_photo_takes_one_view_and_a_large_one_at_most_two(name, options):
    photo = getattr(skimage.data, name)()
    for rgb, most in (photo, 1), (cv2.resize(photo, None, fx=9, fy=9), 2):
        found, views = searched(rgb, **options)
        assert views <= most and len(found) == 1000
        assert found.boxes[:5] == pytest.approx(propose(rgb, zoom=False, **options).boxes[:5])


@pytest.mark.parametrize("size", [(4000, 3000), (9000, 6000)])
def test_the_probe_decides_where_the_whole_view_counts_nothing(size):
    whole = ViewPlan((0, 0, *size), 448 / size[0])
    hint = np.array([[size[0] - 100, 100, 0, 0.01]])
    (probe,) = zoom.plan_closer_views(size, [whole], [hint], NO_LIMITS)
    assert probe.region[1:3] == (0, size[0]) and probe.zoom >= 0.15
    cars, houses = (np.tile([size[0] - 100, 100, width, 1], (5, 1)) for width in (20, 800))
    rest = zoom.plan_closer_views(size, [whole, probe], [hint, cars], NO_LIMITS)
    assert covered_share(size, [probe, *rest]) == 1 and probe not in rest
    assert not zoom.plan_closer_views(size, [whole, probe], [hint, houses], NO_LIMITS)


def test_a_large_object_among_small_ones_keeps_its_score():
    rgb, bar = car_park(1700, 1200, area=(0, 0, 1700, 600))[0], [850, 900, 900, 110, 0.1]
    cv2.fillConvexPoly(rgb, geometry.corners(bar)[0].round().astype(np.int32), (230, 220, 210))
    with_zoom, without = (propose(rgb, zoom=zooms) for zooms in (True, False))
    scores = [found.scores[iou_matrix(bar, found.boxes)[0] > 0.7].max() for found in (with_zoom, without)]
    assert len(with_zoom) > 1000 and scores[0] >= 0.75 * scores[1] > 0.2


def test_a_fit_bounds_the_zoom_and_its_classes_are_kept(monkeypatch):
    proposer, photo = Proposer(Settings()), cv2.resize(skimage.data.coffee(), (1200, 800))
    rank = proposer.stages.rank

    def rank_as_cups(*arguments):
        found = rank(*arguments)
        return replace(found, classes=["cup"] * len(found))

    monkeypatch.setattr(proposer.stages, "rank", rank_as_cups)
    monkeypatch.setattr(proposer.stages, "widen", lambda candidates: candidates)
    for rgb, limits, expected in (photo, (0.5, 0.5), 5), (CARS, (0, 0.2), 1), (CARS, (0, 0.5), 5):
        monkeypatch.setattr(proposer.stages, "zoom_limits", lambda _, limits=limits: limits)
        found, views = proposer.search_image(ArraySource(rgb, rgb.shape[1::-1]))
        assert views == expected and set(found.classes) == {"cup"}


def test_an_explicit_top_k_caps_the_whole_image(zoomed):
    np.testing.assert_array_equal(propose(CARS, top_k=1000).boxes, zoomed[0].boxes[:1000])
    few = propose(CARS, top_k=10)
    assert len(few) == 10 and (iou_matrix(few.boxes, BOXES).max(1) > 0.7).all()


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


def plans_of_every_level(size, counts, limits=NO_LIMITS):
    """The closer views by level, if each level together reports `counts`."""
    plans, reports = [ViewPlan((0, 0, *size), 448 / max(size))], [counts]
    while more := zoom.plan_closer_views(size, plans, reports, limits):
        plans += more
        reports += [counts] + [None] * (len(more) - 1)
    return [[plan for plan in plans if plan.level == level] for level in range(1, plans[-1].level + 1)]


def covered_share(size, plans):
    points = np.random.default_rng(0).random((500, 1, 2)) * size
    regions = np.array([plan.region for plan in plans])
    return ((regions[:, :2] <= points) & (points <= regions[:, 2:])).all(2).any(1).mean()


@pytest.mark.parametrize("size", [(640, 480), (1100, 1000), (9000, 300), (5000, 4000), (20_000, 16_000)])
def test_views_cover_every_small_object_whole_and_are_bounded_by_the_pixels(size):
    rng = np.random.default_rng(0)
    crowd = np.c_[rng.random((60_000, 2)) * size, np.zeros(60_000), np.ones(60_000)]
    levels = plans_of_every_level(size, crowd)
    assert 1 + sum(map(len, levels)) <= max(96, (27 if max(size) > 14_000 else 8) * math.prod(size) / 1e6)
    assert {max(plan.working_size) for level in levels for plan in level} == {512}
    for level in levels[:2]:
        reach, regions = 31 / level[0].zoom, np.array([plan.region for plan in level])
        for centre in crowd[:200, :2]:
            low, high = (centre - reach).clip(0, size), (centre + reach).clip(0, size)
            assert ((regions[:, :2] <= low) & (regions[:, 2:] >= high)).all(1).any()


def test_a_scene_that_shows_nothing_from_afar_is_still_searched_all_over():
    *_, closest = plans_of_every_level((30_000, 20_000), None)
    assert closest[0].zoom >= 0.15 and covered_share((30_000, 20_000), closest) == 1
    assert not plans_of_every_level((6000, 4000), None)


def test_all_of_an_image_is_searched_down_to_the_least_zoom_of_a_fit():
    *_, before, closest = plans_of_every_level((3000, 2000), None, limits=(0.5, math.inf))
    assert before[0].zoom < 0.5 <= closest[0].zoom and covered_share((3000, 2000), closest) == 1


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
