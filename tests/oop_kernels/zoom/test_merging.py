import numpy as np
import pytest

from oop_kernels import Proposals, geometry
from oop_kernels.zoom.merging import merge_levels
from oop_kernels.zoom.views import ViewPlan


def found(*rows):
    rows = np.reshape(rows, (-1, 6))
    return Proposals(rows[:, :5], geometry.hull(rows[:, :5]), rows[:, 5])


def merged_scores(*parts):
    """The first part is the whole view's."""
    return merge_levels([ViewPlan((0, 0, 500, 500), 1, level) for level in range(len(parts))], parts).scores


def test_a_square_that_fills_a_closer_view_falls_behind_the_vehicles():
    candidates = found((250, 250, 300, 300, 0, 0.95), (90, 90, 60, 30, 0, 0.5))
    assert merged_scores(candidates) == pytest.approx([0.95, 0.5])
    square, vehicle = merged_scores(found(), candidates)
    assert square < vehicle == pytest.approx(0.5)


def test_a_long_box_is_dropped_only_where_a_closer_view_may_have_cut_it():
    piece, rod = (130, 250, 240, 15, 0, 0.9), (250, 100, 240, 15, 0, 0.8)
    assert merged_scores(found((250, 250, 480, 15, 0, 0.3)), found(piece, rod)) == pytest.approx([0.3, 0.8])


def test_a_crowd_is_marked_up_and_a_box_unlike_it_loses_nothing():
    pair_of_cars = found((50, 500, 40, 40, 0, 0.8))
    cars = found(*[(60 * column, 50, 40, 20, 0, 0.7) for column in range(80)])
    scores = merged_scores(found(), pair_of_cars, cars)
    assert scores[0] == pytest.approx(0.8) and 0.8 < scores[1:].min() < 1
    across = found(*[(60 * column, 50, 40, 20, 1.5 * (column == 0), 0.7) for column in range(80)])
    assert merged_scores(found(), across)[0] == pytest.approx(0.7)
    assert not len(merged_scores(found(), found()))
